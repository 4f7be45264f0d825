"""The tree that view paths spell out. The root's path is "/"."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from mvdask.errors import InputError, some

ROOT = "/"
MAX_DEPTH = 16
MAX_VIEWS = 10_000
MAX_NAME_BYTES = 200


def parent_of(path: str) -> str:
    return path.rpartition("/")[0] or ROOT


def depth_of(path: str) -> int:
    return 0 if path == ROOT else path.count("/") + 1


def is_within(path: str, node: str) -> bool:
    return node in (ROOT, path) or path.startswith(node + "/")


def branches_of(paths: Iterable[str]) -> set[str]:
    """Return every node above these paths, but the root."""
    return {path[:i] for path in paths for i, letter in enumerate(path) if letter == "/"}


def as_path_part(name: str) -> str:
    """Return a name, such as a region's, without the characters that a folder's name may not hold everywhere."""
    return re.sub(r'[/\\<>:"|?*]', "_", name)


def check_paths(paths: list[str]) -> None:
    """Refuse paths that do not make a tree, or that could not be folders in a store."""
    if not paths:
        raise InputError("There are no views. Give at least one, as in {'mri/thickness': table}.")
    if len(paths) > MAX_VIEWS:
        raise InputError(f"There are {len(paths):,} views, and the limit is {MAX_VIEWS:,}. Merge some of them.")
    for path in paths:
        _check_path(path)
    branches = branches_of(paths)
    both = [path for path in paths if path in branches]
    if both:
        raise InputError(f"{both[0]!r} is both a view and a branch. Rename the view, say to '{both[0]}/all'.")
    nodes = [*paths, *sorted(branches)]
    spellings = Counter(node.casefold() for node in nodes)
    twins = [node for node in nodes if spellings[node.casefold()] > 1]
    if twins:
        raise InputError(f"The paths {some(twins)} differ at most in letter case. Give each its own name.")


def _check_path(path: object) -> None:
    if not isinstance(path, str):
        raise InputError(f"A view's path must be text, such as 'mri/thickness', not {path!r}.")
    if depth_of(path) > MAX_DEPTH:
        raise InputError(f"View {path[:80]!r} lies over {MAX_DEPTH} levels deep, the limit. Shorten its path.")
    for name in path.split("/"):
        is_reserved = not name.strip(". ") or name.startswith("__") or name in ("subject", "zarr.json")
        if is_reserved or "\\" in name or not name.isprintable() or len(name.encode()) > MAX_NAME_BYTES:
            raise InputError(
                f"View {path[:80]!r} has the unusable part {name[:80]!r}. "
                "Join short names with single slashes, as in 'mri/thickness'."
            )


class Hierarchy:
    """Views and the branches above them. Children keep the order in which they were first named."""

    def __init__(self, views: Iterable[str]) -> None:
        self.views = list(views)
        self.children: dict[str, list[str]] = {ROOT: []}
        for view in self.views:
            node = view
            while parent_of(node) not in self.children:
                self.children[parent_of(node)] = [node]
                node = parent_of(node)
            self.children[parent_of(node)].append(node)

    def walk(self, node: str = ROOT) -> Iterator[str]:
        """Every node below `node`, each branch before its children."""
        for child in self.children.get(node, ()):
            yield child
            yield from self.walk(child)

    def branches_upward(self) -> list[str]:
        """Every branch after its children, and the root last."""
        return sorted(self.children, key=depth_of, reverse=True)

    def views_under(self, node: str) -> list[str]:
        return [view for view in self.views if is_within(view, node)]

    def cut(self, depth: int | None) -> list[str]:
        """The nodes that are leaves once the tree is cut at `depth`."""
        if depth is None:
            return list(self.views)
        return list(dict.fromkeys("/".join(view.split("/")[:depth]) for view in self.views))
