"""The text of a résumé file. Everything is done in memory, so that no copy of it is left on disk."""

import io
import threading
import zipfile
from collections.abc import Iterator
from contextlib import closing

from metier.errors import MetierError

MAX_DOCUMENT_BYTES = 10 * 2**20
MAX_RESUME_LENGTH = 100_000
_MAX_PAGE_COUNT = 50
# The limit on a Word file's decompressed parts. Its parsed XML is many times larger still.
_MAX_UNPACKED_BYTES = 16 * 2**20
# A scanned page has no text, or only a stamp or a page number.
_MIN_SCANNED_LETTER_COUNT = 60
_ZIP_MAGIC = b"PK\x03\x04"
_OLE_MAGIC = b"\xd0\xcf\x11\xe0"
_IMAGE_MAGICS = (b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"II*\0", b"MM\0*")
_ENCRYPTED_STREAM_NAME = "EncryptedPackage".encode("utf-16-le")
# A text box is stored twice, the second time as a fallback. Runs may be in links, insertions and controls.
_PARAGRAPH_PATH = './/w:p[not(ancestor::*[local-name()="Fallback"])]'
_RUN_PATH = "./w:r | ./*[not(self::w:moveFrom)]/w:r | ./w:sdt/w:sdtContent/w:r"
_FORMAT_ADVICE = "Save it as .docx, PDF or plain text."
_SCAN_ADVICE = "Run text recognition (OCR) on it, or use the original document."
# PDFium is not thread-safe, even for different documents.
_PDFIUM_LOCK = threading.Lock()


def extract_resume_text(content: bytes, name: str, *, encoding: str | None = None) -> str:
    """Return the text of a PDF, Word (.docx) or plain text file.

    Args:
        content: The file's bytes, which determine its format.
        name: The file's name, for messages.
        encoding: The encoding of plain text. It is detected by default.

    Raises:
        MetierError: The file is empty, scanned, encrypted, damaged, of another format, or over a limit.
    """
    if len(content) > MAX_DOCUMENT_BYTES:
        raise MetierError(f"{name} is larger than {MAX_DOCUMENT_BYTES >> 20} MB, the limit for a résumé.")
    if b"%PDF-" in content[:1024]:
        text = _extract_pdf_text(content, name)
    elif content.startswith(_ZIP_MAGIC):
        text = _extract_docx_text(content, name)
    elif content.startswith(_OLE_MAGIC) and _ENCRYPTED_STREAM_NAME in content:
        raise _build_password_error(name)
    elif content.startswith((_OLE_MAGIC, b"{\\rtf")):
        raise MetierError(f"{name} is in an older format, such as .doc or .rtf. {_FORMAT_ADVICE}")
    elif content.startswith(_IMAGE_MAGICS):
        raise MetierError(f"{name} is an image. {_SCAN_ADVICE}")
    elif content and name.lower().endswith((".pdf", ".docx")):
        raise _build_damage_error(name)
    else:
        text = _decode_text(content, name, encoding)
    check_resume_length(text, name)
    return text


def check_resume_length(text: str, name: str) -> None:
    """Raise `MetierError` if `text` is blank or longer than `MAX_RESUME_LENGTH`."""
    if not text.strip():
        raise MetierError(f"{name} has no text.")
    if len(text) > MAX_RESUME_LENGTH:
        raise MetierError(f"{name} has more than {MAX_RESUME_LENGTH:,} characters, the limit for a résumé.")


def _extract_pdf_text(content: bytes, name: str) -> str:
    import pypdfium2

    text = ""
    try:
        with _PDFIUM_LOCK, closing(pypdfium2.PdfDocument(content)) as document:
            if len(document) > _MAX_PAGE_COUNT:
                raise MetierError(
                    f"{name} has {len(document):,} pages, and the limit for a résumé is {_MAX_PAGE_COUNT}."
                )
            for page in document:
                text += page.get_textpage().get_text_range() + "\n"
                if len(text) > MAX_RESUME_LENGTH:
                    break
    except pypdfium2.PdfiumError as error:
        if error.err_code in (pypdfium2.raw.FPDF_ERR_PASSWORD, pypdfium2.raw.FPDF_ERR_SECURITY):
            raise _build_password_error(name) from error
        raise _build_damage_error(name) from error
    if sum(map(str.isalpha, text)) < _MIN_SCANNED_LETTER_COUNT:
        raise MetierError(f"{name} has almost no text, so it is probably a scan. {_SCAN_ADVICE}")
    # PDFium replaces a hyphen and the line break after it with U+FFFE.
    return text.replace("\ufffe", "-")


def _extract_docx_text(content: bytes, name: str) -> str:
    try:
        members = zipfile.ZipFile(io.BytesIO(content)).infolist()
        if not any(member.filename.startswith("word/") for member in members):
            raise MetierError(f"{name} is not a Word document. {_FORMAT_ADVICE}")
        has_images = any(member.filename.startswith("word/media/") for member in members)
        if sum(member.file_size for member in members) > _MAX_UNPACKED_BYTES:
            raise MetierError(
                f"{name} unpacks to over {_MAX_UNPACKED_BYTES >> 20} MB, the limit for a résumé."
            )
        text = "\n".join(_iter_docx_paragraphs(content))
    except MetierError:
        raise
    except Exception as error:  # The zip, zlib, XML and Word layers each raise their own types.
        raise _build_damage_error(name) from error
    if has_images and not text.strip():
        raise MetierError(f"{name} has only images, so it is probably a scan. {_SCAN_ADVICE}")
    return text


def _iter_docx_paragraphs(content: bytes) -> Iterator[str]:
    """Yield the paragraphs of the page headers and the body, including those in tables and text boxes."""
    from docx import Document
    from docx.parts.hdrftr import HeaderPart

    document = Document(io.BytesIO(content))
    headers = [part.element for part in document.part.related_parts.values() if isinstance(part, HeaderPart)]
    for root in (*headers, document.element):
        for paragraph in root.xpath(_PARAGRAPH_PATH):
            bullet = "- " if paragraph.xpath("./w:pPr/w:numPr") else ""
            yield bullet + "".join(run.text for run in paragraph.xpath(_RUN_PATH))


def _decode_text(content: bytes, name: str, encoding: str | None) -> str:
    from chardet import detect

    encoding = encoding or detect(content, compat_names=False)["encoding"]
    if encoding is None:
        raise MetierError(f"{name} is not a résumé that Metier reads. {_FORMAT_ADVICE}")
    try:
        return content.decode(encoding).removeprefix("\ufeff")
    except (LookupError, UnicodeError) as error:
        raise MetierError(f"{name} is not {encoding} text. Save it as UTF-8.") from error


def _build_password_error(name: str) -> MetierError:
    return MetierError(f"{name} is encrypted with a password. Save a copy without one.")


def _build_damage_error(name: str) -> MetierError:
    return MetierError(f"{name} is damaged or cut short. Save it again from the original.")
