"""The bytes and the text of a user's file, within the limit on size."""

import bz2
import codecs
import gzip
import importlib
import io
import lzma
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any
from xml.parsers import expat

from epijax.base import limits
from epijax.errors import InputError, listing, suggest
from epijax.io.formats.cells import folded

_BLOCK = 1 << 22
_PACKED: dict[bytes, Any] = {b"\x1f\x8b": gzip, b"BZh[1-9]1AY": bz2, b"\xfd7zXZ": lzma}


def suffix(path: Path) -> str:
    """The file's extension in small letters, looking past that of its packing."""
    return Path(re.sub(r"\.(gz|bz2|xz)$", "", path.name.lower())).suffix


def split_part(path: Path) -> tuple[Path, str | None]:
    """The file and the sheet or object in `book.xlsx#Sheet`."""
    found = re.fullmatch(r"(.*?\.(?:xls[xm]?|rda|rdata|mat))#(.*)", path.name, re.I | re.S)
    return (path.with_name(found[1]), found[2]) if found else (path, None)


def choose_part(path: Path, given: str | None, names: list[str], best: list[str]) -> str:
    """The sheet or object that is given, or else the only one among the best."""
    if given is not None:
        matches = [one for one in names if folded(one) == folded(given)]
        if given not in names and len(matches) != 1:
            raise InputError(f"{path} has no sheet or object {given!r}. {suggest(given, names)}")
        return given if given in names else matches[0]
    if len(best) > 1:
        raise InputError(
            f"{path} has tables in the objects or sheets {listing(best)}. Name one after the file, "
            f'as in "{path.name}#{best[0]}". The ties and the people each need their own such name.'
        )
    return best[0]


def read_bytes(path: Path, remedy: str, limit: limits.Limit | None = None) -> bytes:
    """A file's content, unpacked if need be. `remedy` is for one that cannot be opened."""
    limit = limit or limits.FILE_BYTES
    try:
        limit.check(path.stat().st_size, path)
        with path.open("rb") as stream:
            content = b"".join(_blocks(stream, path, limit))
    except InputError:
        raise
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise InputError(f"Cannot read {path}: {reason}. {remedy}") from None
    packing = next((one for sign, one in _PACKED.items() if re.match(sign, content)), None)
    if packing is None:
        return content
    with parsing(path, "a packed file"):
        # Measured first, so that a file which unpacks past the limit is never held.
        for _ in _blocks(packing.open(io.BytesIO(content)), path, limit):
            pass
        return packing.decompress(content)


def _blocks(stream: Any, path: Path, limit: limits.Limit) -> Iterator[bytes]:
    size = 0
    while block := stream.read(_BLOCK):
        size += len(block)
        limit.check(size, path)
        yield block


def decode(content: bytes, name: object, encoding: str | None = None) -> str:
    """The text of the file `name`: Unicode, or else in `encoding`, by default Windows-1252."""
    named = encoding or "cp1252"
    read = _decoded(content, named)
    marked = read.detector.sniffed_encoding
    # Where those fail, the library tries others, and one bad byte would change every name.
    meant = [codecs.lookup(one) for one in ([marked] if marked else ["utf-8", named])]
    is_guess = read.original_encoding and codecs.lookup(read.original_encoding) not in meant
    if is_guess or read.contains_replacement_characters:
        raise InputError(
            f"{name} is not all valid {marked or named} text. Save it again in UTF-8"
            f"{'' if marked else ', or name its encoding in network.encoding'}."
        )
    return read.unicode_markup or ""


def start_of(content: bytes) -> str:
    """The first lines of a file, by which its format is known. Any bytes are Latin-1."""
    return unix_lines(_decoded(content[:4096], "latin-1").unicode_markup or "")


def _decoded(content: bytes, encoding: str) -> Any:
    from bs4 import UnicodeDammit  # which the model and its studies can run without

    return UnicodeDammit(content, user_encodings=["utf-8", encoding])


def unix_lines(text: str) -> str:
    """Text with one kind of line end."""
    return text.replace("\r\n", "\n").replace("\r", "\n")


@contextmanager
def parsing(name: object, kind: str) -> Iterator[None]:
    """Around another library's reader, which may raise anything at a damaged file."""
    try:
        yield
    except (InputError, Warning, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # a panic in Rust is no Exception
        reason = " ".join(str(error).split())[:200].rstrip(".") or type(error).__name__
        raise InputError(
            f"Cannot read {name} as {kind}: {reason}. Save it again, or as CSV."
        ) from None


def reader_of(name: object, kind: str, module: str) -> Any:
    """A library of the extra `surveys`."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(
            f'{name} is {kind}, which needs {module}. Install "epijax[surveys]", or save it as CSV.'
        ) from None


def parser_for(name: object) -> expat.XMLParserType:
    """A streaming parser that refuses a document type, where entities are declared."""

    def refuse(*_: object) -> None:
        raise InputError(
            f"{name} has a <!DOCTYPE>, which could pull in other files. Delete it, or export again."
        )

    parser = expat.ParserCreate()
    parser.StartDoctypeDeclHandler = refuse
    parser.buffer_text = True
    return parser


def check_prolog(stream: IO[bytes], name: object) -> None:
    """Refuse a document type in what another library will parse. Anything but XML passes."""
    parser, elements = parser_for(name), []
    parser.StartElementHandler = lambda tag, _: elements.append(tag)
    size = 1024
    with suppress(expat.ExpatError):
        while not elements and (block := stream.read(size)):
            parser.Parse(block)
            size *= 2
