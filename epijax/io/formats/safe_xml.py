"""XML without a document type, so that no entity is fetched or expanded."""

from contextlib import suppress
from typing import IO
from xml.parsers import expat

from epijax.errors import InputError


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
