"""The routes that match a résumé, and the Résumé page in a real browser."""

import io

import pytest
from docx import Document

from metier import Careers

expect = pytest.importorskip("playwright.sync_api").expect

SURNAME = "Quillfeather"
RESUME = f"Ada {SURNAME}\nExperience\nDental Assistant, 2020 to present\nSkills\nCPR, vital signs, phlebotomy"


def build_docx(text):
    document = Document()
    for line in text.splitlines():
        document.add_paragraph(line)
    buffer = io.BytesIO()
    document.save(buffer)
    return buffer.getvalue()


def choose_file(page, name, content):
    file = {"name": name, "mimeType": "application/octet-stream", "buffer": content}
    page.locator("input[type=file]").set_input_files(file)


def test_the_route_returns_the_librarys_matches(server):
    expected = Careers.load().match(RESUME, top=3, higher_pay=True).to_dicts()
    assert server.post("careers/matches", text=RESUME, top=3, higher_pay=True)["matches"] == expected


def test_a_resume_reaches_neither_the_data_directory_nor_the_log(server):
    text = server.request_json("POST", "careers/resume-text", data=RESUME.encode())["text"]
    server.post("careers/matches", text=text)
    paths = [server.data_directory.with_suffix(".log"), *server.data_directory.rglob("*")]
    assert [path for path in paths if path.is_file() and SURNAME.encode() in path.read_bytes()] == []


def test_an_uploaded_resume_shows_matches_and_gaps_and_leads_to_a_path(page, server):
    page.goto(f"{server.url}#/resume")
    choose_file(page, "cv.docx", build_docx(RESUME))
    expect(page.get_by_label("Résumé or list of skills")).to_have_value(RESUME)
    matches = server.post("careers/matches", text=RESUME)["matches"]
    titles = [match["target_title"] for match in matches]
    expect(page.locator(".moves .title")).to_have_text(titles)
    gaps = [skill for match in matches for skill in match["missing_skills"]]
    expect(page.locator(".chip.warn")).to_have_text(gaps)
    page.get_by_role("link", name=f"Find a path to {titles[-1]}").click()
    expect(page.locator(".steps .title").last).to_have_text(titles[-1])
    page.go_back()
    expect(page.locator(".moves .title")).to_have_text(titles)
    assert page.evaluate("localStorage.length + sessionStorage.length") == 0


def test_an_unreadable_file_replaces_the_matches_of_a_pasted_resume(page, server):
    page.goto(f"{server.url}#/resume")
    page.get_by_label("Résumé or list of skills").fill(RESUME)
    page.get_by_role("button", name="Find matches").click()
    expect(page.get_by_text("The latest job was read as")).to_contain_text("Dental Assistants")
    choose_file(page, "scan.png", b"\x89PNG\r\n")
    expect(page.get_by_role("alert")).to_contain_text("is an image")
    expect(page.locator(".moves")).to_have_count(0)
