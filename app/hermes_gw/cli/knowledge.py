"""`hermes-gw knowledge`. The command reads the files itself, so the gateway needs no right to them."""

import hashlib
import json
import os
import re
import sys
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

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


def _root_of(document: dict[str, Any]) -> Path:
    """The file or folder that was added: a document's source is its path from there on."""
    path, source = Path(document["path"]), Path(document["source"]).parts
    return Path(*path.parts[: len(path.parts) - len(source) + 1]) if path.parts[-len(source) :] == source else path


class _Readers(NamedTuple):
    roles: frozenset[str] = frozenset()
    groups: frozenset[str] = frozenset()

    def __str__(self) -> str:
        roles = f"the roles {cell(sorted(self.roles))}" if self.roles else "everyone"
        return f"{roles} and the groups {cell(sorted(self.groups))}" if self.groups else roles

    def exceed(self, other: "_Readers") -> bool:
        more_roles = bool(other.roles) and not (self.roles and self.roles <= other.roles)
        return more_roles or not self.groups <= other.groups


class _Holdings:
    """Which collection holds which paths. A file has one set of readers, or the narrower one would mean nothing."""

    def __init__(self, client: Admin) -> None:
        found = client.items(_route())
        self.readers = {item["name"]: _Readers(frozenset(item["roles"]), frozenset(item["groups"])) for item in found}
        self.documents = {name: client.items(_route(name, "documents")) for name in self.readers}
        self._roots = {(_root_of(document), name) for name, some in self.documents.items() for document in some}

    def place(self, path: Path, collection: str | None, asked: _Readers) -> tuple[str, Path]:
        """The path's collection, and the folder from whose name on readers see it. Raises BadInput."""
        named = Path(_named(path))
        above = sorted((root, name) for root, name in self._roots if named.is_relative_to(root))
        folder = re.sub(r"[^\w.-]+", "-", (path if path.is_dir() else path.parent).name).strip(".-")[:100]
        target = collection or (above[-1][1] if above else folder or "documents")
        old = self.readers.get(target, _Readers())
        new = _Readers(asked.roles or old.roles, asked.groups or old.groups)
        for root, name in sorted(self._roots):
            overlaps = named.is_relative_to(root) or root.is_relative_to(named)
            if overlaps and self.readers[name] != new and not (name == target and root.is_relative_to(named)):
                raise BadInput(
                    f"The collection {name} holds {root}, which {self.readers[name]} may read, and this would add "
                    f"{named} for {new}. A file has one set of readers: keep such folders apart, and run "
                    "`knowledge add` again on the one that files have left. `knowledge grant` changes a collection."
                )
        root = next((root for root, name in above if name == target), named)
        self._roots.add((root, target))
        self.readers.setdefault(target, new)
        return target, Path(*path.parts[: len(root.parts)])

    def check_grant(self, collection: str, new: _Readers) -> None:
        own = {document["path"] for document in self.documents[collection]}
        for name, documents in self.documents.items():
            shared = own.intersection(document["path"] for document in documents)
            if name != collection and shared and self.readers[name].exceed(new):
                raise BadInput(
                    f"{min(shared)} also lies in the collection {name}, which {self.readers[name]} may read. "
                    "Take it out of there first, with `knowledge remove`."
                )


class _Import:
    """Brings one collection into line with some files and folders, each given with the top of its source."""

    def __init__(self, client: Admin, collection: str, tops: dict[Path, Path], counts: Counter[str]) -> None:
        self._client = client
        self._collection = collection
        self._tops = tops
        self._roots = list(tops)
        self._counts = counts
        self._unreadable: list[Path] = []

    def run(self, holdings: _Holdings, readers: _Readers) -> None:
        client, old = self._client, holdings.readers[self._collection]
        known = {item["path"]: item for item in holdings.documents.get(self._collection, ())}
        asked = {key: sorted(names) or None for key, names in readers._asdict().items()}
        regrants = any(names and names != before for names, before in zip(readers, old, strict=True))
        if regrants and not all(_lies_in(document, self._roots) for document in known.values()):
            raise BadInput(
                f"The collection {self._collection} holds other documents too, and this would change who may read "
                "them. Name another --collection, or use `knowledge grant`."
            )
        now = client.call("PUT", _route(self._collection), asked)
        readers = _Readers(frozenset(now["roles"]), frozenset(now["groups"]))
        click.echo(f"Collection {self._collection}, which {readers} may read:", err=True)
        files = self._files()
        for number, (path, source) in enumerate(files.items(), 1):
            self._send(path, source, known.pop(_named(path), None), f"[{number}/{len(files)}]")
        for document in known.values():
            if _lies_in(document, self._roots) and not _lies_in(document, self._unreadable):
                self._remove(document)

    def _remove(self, document: dict[str, Any]) -> None:
        self._client.call("DELETE", _route(self._collection, "documents", document["id"]))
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

        files = {root: _named(root.relative_to(top.parent)) for root, top in self._tops.items() if not root.is_dir()}
        for root in filter(Path.is_dir, self._roots):
            for folder, folders, names in os.walk(root, onerror=self._cannot_list):
                folders[:] = sorted(name for name in folders if not name.startswith("."))
                for path in (Path(folder, name) for name in sorted(names) if not name.startswith((".", "~$"))):
                    if path.suffix.lower() in ENDINGS and not path.is_symlink():
                        files[path] = _named(path.relative_to(self._tops[root].parent))
                    elif path not in files:
                        self._counts["skipped"] += 1
        return files

    def _send(self, path: Path, source: str, known: dict[str, Any] | None, progress: str) -> None:
        import asyncio

        from hermes_gw.memory.documents import MAX_BYTES, NoText, read_sections

        try:
            path.stat()
            if not path.is_file():
                raise BadInput("It is not a regular file.")
            with path.open("rb") as file:
                data = file.read(MAX_BYTES + 1)
            digest = hashlib.sha256(data).hexdigest()
            if known and digest == known["digest"]:
                self._counts["unchanged"] += 1
                return
            sections = [section._asdict() for section in asyncio.run(read_sections(path.name, "", data))]
        except NoText as error:
            if known:
                self._remove(known)
            else:
                self._tell("skipped", progress, f"{source}: {error.message}")
            return
        except (OSError, BadInput) as error:
            cause = f"{error.strerror}." if isinstance(error, OSError) else error.message
            self._tell("failed", progress, f"{source}: {cause}", "Its earlier text stays." if known else "")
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
            done = "added" if known is None else "updated"
            self._tell(done, progress, done, source)


@click.group()
def knowledge() -> None:
    """Fill, search and grant the knowledge base."""


@knowledge.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--collection", metavar="NAME", help="Default: the one that holds the path, else the folder's name.")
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
    readers = _Readers(frozenset(roles), frozenset(group.removeprefix("#") for group in groups))
    tops: dict[str, dict[Path, Path]] = {}
    counts = Counter(dict.fromkeys(("added", "updated", "unchanged", "removed", "skipped", "failed"), 0))
    with admin(place, creates=True) as client:
        holdings = _Holdings(client)
        for path in sorted(map(Path.resolve, paths)):  # A folder comes before what lies in it.
            name, top = holdings.place(path, collection, readers)
            tops.setdefault(name, {})[path] = top
        for name, some in tops.items():
            _Import(client, name, some, counts).run(holdings, readers)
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
        holdings = _Holdings(client)
        given = {
            key: frozenset(n.removeprefix("#") for n in names) for key, names in asked.items() if names is not None
        }
        holdings.check_grant(collection, holdings.readers[collection]._replace(**given))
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
