"""Measure the latency and throughput of `metier serve` on loopback.

    python benchmarks/serve.py [single] [batches] [upload]

The server is a subprocess with a temporary data directory. The clients run in this process.
"""

import argparse
import asyncio
import json
import re
import time
from collections.abc import Iterator
from itertools import cycle, product

import numpy as np
import polars as pl
from measuring import measure_fastest
from serving import HOST, Client, start_server

from metier import Coder
from metier.web.api.fields import MAX_BATCH_SIZE

Row = tuple[str, str]


def generate_titles(coder: Coder, count: int) -> pl.Series:
    """Return `count` synthetic titles: the first word of a built-in title and the last word of another."""
    words = coder.taxonomy.terms.filter(pl.col("kind").is_in(["common", "other"]))["text"].str.split(" ")
    first, last = (words.sample(count, with_replacement=True, shuffle=True, seed=seed) for seed in (1, 2))
    return (first.list.first() + " " + last.list.last()).alias("title")


def format_latencies(seconds: list[float]) -> str:
    median, p99, maximum = np.percentile(seconds, [50, 99, 100]) * 1000
    return f"median {median:.1f} ms, 99% within {p99:.1f} ms, slowest {maximum:.0f} ms"


def measure_single_titles(client: Client, coder: Coder, options: argparse.Namespace) -> Iterator[Row]:
    request_prefix = b"POST /api/code HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
    bodies = (json.dumps({"title": title}).encode() for title in generate_titles(coder, options.requests))
    requests = iter([request_prefix + b"Content-Length: %d\r\n\r\n%s" % (len(body), body) for body in bodies])
    latencies, statuses = [], []

    async def send_requests() -> None:
        reader, writer = await asyncio.open_connection(HOST, client.port)
        for request in requests:
            start = time.perf_counter()
            writer.write(request)
            headers = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(re.findall(rb"content-length: (\d+)", headers)[0]))
            latencies.append(time.perf_counter() - start)
            statuses.append(int(headers.split()[1]))
        writer.close()

    async def run_clients() -> None:
        await asyncio.gather(*(send_requests() for _ in range(16)))

    client.call("POST", "code", {"title": "baker"})
    seconds = measure_fastest(lambda: asyncio.run(run_clients()), repeats=1)
    error_count = sum(status != 200 for status in statuses)
    yield (
        "Single titles, 16 clients",
        f"{len(latencies) / seconds:,.0f} a second; {format_latencies(latencies)}; {error_count} errors",
    )


def measure_batches(client: Client, coder: Coder, _: argparse.Namespace) -> Iterator[Row]:
    titles = generate_titles(coder, 20_000).to_frame()
    for size, options in product((1000, MAX_BATCH_SIZE), ({}, {"top": 5, "all_levels": True})):
        batches = [batch["title"].to_list() for batch in titles.iter_slices(size)]
        speeds = compare_batch_speeds(client, coder, batches, options)
        yield f"Batches of {size:,} titles{', top 5, all levels' if options else ''}", speeds


def compare_batch_speeds(client: Client, coder: Coder, batches: list[list[str]], options: dict) -> str:
    """The server's time includes the client's parsing of the answers."""
    server_seconds = measure_fastest(
        lambda: [client.call("POST", "code/batch", {"titles": batch, **options}) for batch in batches]
    )
    library_seconds = measure_fastest(lambda: [coder.code(batch, **options) for batch in batches])
    rate = sum(map(len, batches)) / server_seconds
    return f"{rate:,.0f} titles a second, {library_seconds / server_seconds:.0%} of the library's"


def measure_upload(client: Client, coder: Coder, options: argparse.Namespace) -> Iterator[Row]:
    titles = generate_titles(coder, options.rows)
    content, probe_titles, latencies = titles.to_frame().write_csv().encode(), cycle(titles.head(1000)), []
    start = time.perf_counter()
    upload = client.call("POST", "uploads?name=titles.csv", content)
    review = client.call("POST", "code-reviews", {"upload": upload["id"]})
    while review["state"] == "working":
        time.sleep(0.05)
        latencies.append(
            measure_fastest(lambda: client.call("POST", "code", {"title": next(probe_titles)}), repeats=1)
        )
        request_start = time.perf_counter()
        review = client.call("GET", f"reviews/{review['id']}")
        latencies.append(time.perf_counter() - request_start)
    if review["state"] != "ready":
        raise SystemExit(review["message"])
    item_count = review["tally"]["items"]
    yield (
        f"Upload of {options.rows:,} rows",
        f"{time.perf_counter() - start:.1f} s, to a queue of {item_count:,} texts",
    )
    yield "Other requests meanwhile", format_latencies(latencies)

    def run_review_step() -> None:
        item = client.call("GET", f"reviews/{review['id']}/next?reviewer=benchmark")["item"]
        client.call("POST", "code", {"title": item["content"]["title"], "top": 5})
        decision = {"reviewer": "benchmark", "version": item["version"], "code": "51-3011"}
        client.call("PUT", f"code-reviews/{review['id']}/items/{item['number']}", decision)

    yield (
        "Next item, its candidates and a saved decision",
        format_latencies([measure_fastest(run_review_step, 1) for _ in range(min(item_count, 200))]),
    )
    seconds = measure_fastest(
        lambda: client.send("GET", f"code-reviews/{review['id']}/downloads/coded"), repeats=1
    )
    yield "Download as CSV", f"{seconds:.1f} s"


def main() -> None:
    parts = {"single": measure_single_titles, "batches": measure_batches, "upload": measure_upload}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", help=f"any of: {', '.join(parts)}")
    parser.add_argument("--requests", type=int, default=10_000, help="single titles to send")
    parser.add_argument("--rows", type=int, default=1_000_000, help="rows to upload")
    options = parser.parse_args()
    coder = Coder.load()
    print("| What | Measured |\n|---|---|")
    with start_server() as client:
        for name in options.parts or parts:
            for row in parts[name](client, coder, options):
                print("| {} | {} |".format(*row), flush=True)


if __name__ == "__main__":
    main()
