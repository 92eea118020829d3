"""`hermes-gw knowledge`. The command reads the files itself, so the gateway needs no right to them."""

import hashlib
import json
import os
import re
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import rich_click as click

from hermes_gw.cli.client import Admin, admin, route
from hermes_gw.cli.options import Place, common, json_flag
from hermes_gw.cli.output import Columns, cell, harmless, print_json, print_listing
from hermes_gw.core.errors import BadInput, GatewayError, NotFound

_COLLECTIONS: Columns = {
    "name": "name",
    "documents": "documents",
    "passages": "passages",
    "roles": lambda item: item["roles"] or "everyone",
    "groups": lambda item: item["groups"] or None,
}
_DOCUMENTS: Columns = {"passages": "passages", "path": "path"}

_roles = click.option("--role", "roles", multiple=True, metavar="ROLE", help="Only these roles may read it.")
_groups = click.option(
    "--group", "groups", multiple=True, metavar="CHANNEL/CHAT", help="A group chat that may read it; CHANNEL/* for all."
)


def _route(*segments: str) -> str:
    return route("admin", "knowledge", *segments)


def _named(path: Path) -> str:
    """A name whose bytes are no UTF-8 still has to be sent, and to differ from others."""
    return os.fsencode(path).decode(errors="backslashreplace")


def _lies_in(document: dict[str, Any], folders: list[Path]) -> bool:
    return any(Path(document["path"]).is_relative_to(_named(folder)) for folder in folders)


def _collections(client: Admin) -> dict[str, dict[str, Any]]:
    return {item["name"]: item for item in client.items(_route())}


class _Import:
    """Brings one collection into line with some files and folders."""

    def __init__(self, client: Admin, collection: str, roots: list[Path], counts: Counter[str]) -> None:
        self._client = client
        self._collection = collection
        self._roots = roots
        self._counts = counts
        self._unreadable: list[Path] = []

    def run(self, roles: tuple[str, ...], groups: tuple[str, ...]) -> None:
        client, documents = self._client, _route(self._collection, "documents")
        old = _collections(client).get(self._collection)
        known = {item["path"]: item for item in client.items(documents)} if old else {}
        asked = {"roles": sorted(set(roles)) or None, "groups": sorted({g.removeprefix("#") for g in groups}) or None}
        regrants = old and any(names and names != old[key] for key, names in asked.items())
        if regrants and not all(_lies_in(document, self._roots) for document in known.values()):
            raise BadInput(
                f"The collection {self._collection} holds other documents too, and this would change who may read "
                "them. Name another --collection, or use `knowledge grant`."
            )
        now = client.call("PUT", _route(self._collection), asked)
        readers = f"the roles {cell(now['roles'])}" if now["roles"] else "everyone"
        click.echo(f"Collection {self._collection}, which {readers} may read:", err=True)
        files = self._files()
        for number, (path, source) in enumerate(files.items(), 1):
            document = known.pop(_named(path), None)
            self._send(path, source, document["digest"] if document else None, f"[{number}/{len(files)}]")
        for document in known.values():
            if _lies_in(document, self._roots) and not _lies_in(document, self._unreadable):
                client.call("DELETE", _route(self._collection, "documents", document["id"]))
                self._tell("removed", "removed", document["source"])

    def _tell(self, count: str, *words: str) -> None:
        self._counts[count] += 1
        click.echo(cell(" ".join(words)), err=True)

    def _cannot_list(self, error: OSError) -> None:
        """Its documents stay: that a folder cannot be read does not mean that it is empty."""
        self._unreadable.append(folder := Path(error.filename))
        self._tell("failed", f"{_named(folder)}: {error.strerror}.")

    def _files(self) -> dict[Path, str]:
        """Each with the name that readers see, which does not tell where the folder lies."""
        from hermes_gw.memory.documents import ENDINGS

        files = {root: _named(Path(root.name)) for root in self._roots if not root.is_dir()}
        for root in filter(Path.is_dir, self._roots):
            for folder, folders, names in os.walk(root, onerror=self._cannot_list):
                folders[:] = sorted(name for name in folders if not name.startswith("."))
                for path in (Path(folder, name) for name in sorted(names) if not name.startswith((".", "~$"))):
                    if path.suffix.lower() in ENDINGS and not path.is_symlink():
                        files[path] = _named(path.relative_to(root.parent))
                    elif path not in files:
                        self._counts["skipped"] += 1
        return files

    def _send(self, path: Path, source: str, known_digest: str | None, progress: str) -> None:
        import asyncio

        from hermes_gw.memory.documents import MAX_BYTES, read_sections

        try:
            path.stat()
            if not path.is_file():
                raise BadInput("It is not a regular file.")
            with path.open("rb") as file:
                data = file.read(MAX_BYTES + 1)
            if (digest := hashlib.sha256(data).hexdigest()) == known_digest:
                self._counts["unchanged"] += 1
                return
            sections = [section._asdict() for section in asyncio.run(read_sections(path.name, "", data))]
        except (OSError, BadInput) as error:
            cause = f"{error.strerror}." if isinstance(error, OSError) else error.message
            self._tell("failed", progress, f"{source}: {cause}", "Its earlier text stays." if known_digest else "")
            return
        body = {"path": _named(path), "source": source, "digest": digest, "sections": sections}
        try:
            encoded = json.dumps(body, ensure_ascii=False).encode(errors="replace")
            self._client.call("POST", _route(self._collection, "documents"), encoded)
        except (GatewayError, BrokenPipeError) as error:
            if isinstance(error, GatewayError) and error.status not in (400, 413):
                raise
            cause = error.message if isinstance(error, GatewayError) else "Its text is larger than server.max_body."
            self._tell("failed", progress, f"{source}: {cause}")
        else:
            done = "added" if known_digest is None else "updated"
            self._tell(done, progress, done, source)


@click.group()
def knowledge() -> None:
    """Fill, search and grant the knowledge base."""


@knowledge.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--collection", metavar="NAME", help="Default: the name of the folder.")
@_roles
@_groups
@json_flag
@common
def add(
    place: Place,
    paths: tuple[Path, ...],
    collection: str | None,
    roles: tuple[str, ...],
    groups: tuple[str, ...],
    as_json: bool,
) -> None:
    """Add files and folders of Markdown, text, HTML, PDF and DOCX. Run it again to take up what has changed."""
    roots: dict[str, list[Path]] = {}
    for path in map(Path.resolve, paths):
        folder = re.sub(r"[^\w.-]+", "-", (path if path.is_dir() else path.parent).name).strip(".-")[:100]
        roots.setdefault(collection or folder or "documents", []).append(path)
    counts = Counter(dict.fromkeys(("added", "updated", "unchanged", "removed", "skipped", "failed"), 0))
    with admin(place, creates=True) as client:
        for name, some in roots.items():
            _Import(client, name, some, counts).run(roles, groups)
    if as_json:
        print_json(counts)
    else:
        click.echo(", ".join(f"{count:,} {what}" for what, count in counts.items()))
    if counts["failed"]:
        sys.exit(1)


@knowledge.command("list")
@click.argument("collection", required=False)
@json_flag
@common
def list_knowledge(place: Place, collection: str | None, as_json: bool) -> None:
    """List the collections, or the documents of one."""
    with admin(place) as client:
        items = client.items(_route(collection, "documents") if collection else _route())
    if collection:
        print_listing(sorted(items, key=lambda item: item["path"]), _DOCUMENTS, as_json, "It has no documents.")
    else:
        print_listing(items, _COLLECTIONS, as_json, "There are no collections.")


@knowledge.command()
@click.argument("words", nargs=-1, required=True)
@click.option("--collection", metavar="NAME", help="Only this one.")
@click.option("--limit", type=click.IntRange(1, 100), default=5, show_default=True)
@json_flag
@common
def search(place: Place, words: tuple[str, ...], collection: str | None, limit: int, as_json: bool) -> None:
    """Print the best passages, with their sources."""
    with admin(place) as client:
        found = client.call("GET", route("knowledge"), q=" ".join(words), collection=collection, limit=limit)
    if as_json or not found["items"]:
        print_listing(found["items"], {}, as_json, "Nothing matches.")
        return
    for item in found["items"]:
        click.echo(cell(", ".join(filter(None, (item["source"], item["place"])))))
        click.echo("  " + harmless(item["text"]).replace("\n", "\n  ") + "\n")


@knowledge.command()
@click.argument("collection")
@_roles
@click.option("--everyone", is_flag=True, help="Every role with the permission `knowledge` may read it.")
@_groups
@click.option("--no-groups", is_flag=True, help="No group chat may read it.")
@common
def grant(
    place: Place, collection: str, roles: tuple[str, ...], everyone: bool, groups: tuple[str, ...], no_groups: bool
) -> None:
    """Set who may read a collection. The roles or groups given take the place of its present ones."""
    if (roles and everyone) or (groups and no_groups) or not (roles or everyone or groups or no_groups):
        raise click.UsageError("Give --role or --everyone, --group or --no-groups, or one of each pair.")
    asked = {"roles": roles or (() if everyone else None), "groups": groups or (() if no_groups else None)}
    with admin(place) as client:
        client.call("GET", _route(collection, "documents"), limit=1)  # A misspelt name must not make a new collection.
        print_listing([client.call("PUT", _route(collection), asked)], _COLLECTIONS, False, "")


@knowledge.command()
@click.argument("collection")
@click.argument("paths", metavar="[PATH...]", nargs=-1, type=click.Path(path_type=Path))
@common
def remove(place: Place, collection: str, paths: tuple[Path, ...]) -> None:
    """Erase a collection, or only the documents from some files and folders."""
    with admin(place) as client:
        documents = client.items(_route(collection, "documents"))
        for path in paths:
            if not any(_lies_in(document, [path.resolve()]) for document in documents):
                raise NotFound(f"The collection has no document from {_named(path.resolve())}.")
        if paths:
            documents = [document for document in documents if _lies_in(document, list(map(Path.resolve, paths)))]
            for document in documents:
                client.call("DELETE", _route(collection, "documents", document["id"]))
        else:
            client.call("DELETE", _route(collection))
    click.echo(f"{len(documents):,} removed")


COMMANDS: list[click.Command] = [knowledge]
