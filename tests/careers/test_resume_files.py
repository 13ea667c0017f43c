import io
import zipfile

import pytest

from metier import MetierError
from metier.careers.documents import MAX_DOCUMENT_BYTES, MAX_RESUME_LENGTH, extract_resume_text

LINES = ["Experience", "Pastry chef at a café", "Baked bread, laminated dough and decorated wedding cakes"]
OLE_HEADER = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"
SCHEMA = "http://schemas.openxmlformats.org"


def build_pdf(lines, page_count=1, trailer=""):
    content = "BT /F1 11 Tf 14 TL 50 750 Td " + " ".join(f"({line}) '" for line in lines) + " ET"
    font = "<</Type/Font/Subtype/Type1/BaseFont/Helvetica/Encoding/WinAnsiEncoding>>"
    page = f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]/Contents 3 0 R/Resources<</Font<</F1{font}>>>>>>"
    children = " ".join(f"{4 + index} 0 R" for index in range(page_count))
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        f"<</Type/Pages/Kids[{children}]/Count {page_count}>>",
        f"<</Length {len(content)}>>stream\n{content}\nendstream",
        *[page] * page_count,
    ]
    body = "".join(f"{number} 0 obj\n{text}\nendobj\n" for number, text in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer\n<</Root 1 0 R{trailer}>>\n%%EOF".encode("cp1252")


def build_zip(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return file.getvalue()


def build_docx(body, **media):
    relationships = f'<Relationships xmlns="{SCHEMA}/package/2006/relationships">{{}}</Relationships>'
    kind = f"{SCHEMA}/officeDocument/2006/relationships/officeDocument"
    namespace = f"{SCHEMA}/wordprocessingml/2006/main"
    mime_type = "application/vnd.openxmlformats-officedocument.wordprocessingml.document.main+xml"
    content_type = f'<Override PartName="/word/document.xml" ContentType="{mime_type}"/>'
    types = f'<Types xmlns="{SCHEMA}/package/2006/content-types">{content_type}</Types>'
    return build_zip(
        {
            "_rels/.rels": relationships.format(
                f'<Relationship Id="r" Type="{kind}" Target="word/document.xml"/>'
            ),
            "[Content_Types].xml": types,
            "word/document.xml": f'<w:document xmlns:w="{namespace}"><w:body>{body}</w:body></w:document>',
            **{f"word/media/{name}.png": content for name, content in media.items()},
        }
    )


def format_paragraphs(lines):
    return "".join(f"<w:p><w:r><w:t>{line}</w:t></w:r></w:p>" for line in lines)


READABLE_FILES = {
    "utf-8.txt": "\n".join(LINES).encode(),
    "bom.txt": "\r\n".join(LINES).encode("utf-8-sig"),
    "utf-16.txt": "\r\n".join(LINES).encode("utf-16"),
    "cp1252.txt": "\r\n".join(LINES).encode("cp1252"),
    "resume.pdf": build_pdf(LINES),
    "misnamed.txt": build_pdf(LINES),
    "resume.docx": build_docx(format_paragraphs(LINES)),
    "control.docx": build_docx(
        format_paragraphs(LINES)
        .replace("<w:r>", "<w:sdt><w:sdtContent><w:r>")
        .replace("</w:r>", "</w:r></w:sdtContent></w:sdt>")
    ),
    "table.docx": build_docx(f"<w:tbl><w:tr><w:tc>{format_paragraphs(LINES)}</w:tc></w:tr></w:tbl>"),
}
ENCRYPTION = f"/Encrypt<</Filter/Standard/V 1/R 2/P -4/O<{'ab' * 32}>/U<{'cd' * 32}>>>/ID[<00><00>]"
UNREADABLE_FILES = {
    "scan.pdf": (build_pdf(["Page 1"]), "probably a scan"),
    "scan.docx": (build_docx("<w:p/>", page="pixels"), "probably a scan"),
    "photo.jpg": (b"\xff\xd8\xff\xe0", "is an image"),
    "locked.pdf": (build_pdf(LINES, trailer=ENCRYPTION), "encrypted with a password"),
    "locked.docx": (OLE_HEADER + "EncryptedPackage".encode("utf-16-le"), "encrypted with a password"),
    "cut.pdf": (build_pdf(LINES)[:60], "damaged"),
    "cut.docx": (build_docx(format_paragraphs(LINES))[:300], "damaged"),
    "invalid.docx": (build_docx("<w:p>"), "damaged"),
    "text.pdf": (b"404 Not Found", "damaged"),
    "old.doc": (OLE_HEADER, "older format"),
    "other.zip": (build_zip({"content.xml": ""}), "not a Word document"),
    "program.bin": (bytes(range(256)) * 4, "not a résumé"),
    "empty.txt": (b"", "has no text"),
    "book.pdf": (build_pdf(LINES, page_count=51), "has 51 pages"),
    "long.txt": (b"a" * (MAX_RESUME_LENGTH + 1), "more than 100,000 characters"),
    "large.txt": (b"a" * (MAX_DOCUMENT_BYTES + 1), "larger than 10 MB"),
    "large.docx": (build_docx(" " * 2**24), "unpacks to over 16 MB"),
}


@pytest.mark.parametrize("name", READABLE_FILES)
def test_every_format_gives_the_same_lines(name):
    text = extract_resume_text(READABLE_FILES[name], name)
    assert [line.strip() for line in text.splitlines() if line.strip()] == LINES


@pytest.mark.parametrize("name", UNREADABLE_FILES)
def test_an_unreadable_file_is_named_with_the_cause(name):
    content, cause = UNREADABLE_FILES[name]
    with pytest.raises(MetierError, match=f"^{name} .*{cause}"):
        extract_resume_text(content, name)
