"""MkDocs hooks that bring the README, the notebooks and the reports into the site, where they lie in the repository."""

import os
import re
from pathlib import Path
from typing import Any

from latex2mathml.converter import convert
from mkdocs.structure.files import File
from nbconvert import MarkdownExporter

ROOT = Path(__file__).parents[1]
LINK = re.compile(r"(\[[^\]\n]*\])\((?![a-z]+:|#)([^)#\s]+)(#[^)\s]*)?\)")
FORMULA = re.compile(r"(?P<code>(?s:```.*?```)|`[^`\n]*`)|\$\$(?P<block>[^$]+)\$\$|\$(?P<inline>[^$\n]+)\$")


def _in_site(path: str) -> str:
    """The place in the site of a path in the repository."""
    return "index.md" if path == "README.md" else path.removeprefix("docs/").replace(".ipynb", ".md")


def _as_page(notebook: str) -> str:
    """Formulas become MathML, which needs no script, and the Markdown inside a folded solution is read."""

    def formula(found: re.Match[str]) -> str:
        if found["code"]:
            return found[0]
        mathml = convert(found["block"] or found["inline"], display="block" if found["block"] else "inline")
        mathml = mathml if found["block"] else f"<span>{mathml}</span>"  # or at a line's start it would be a block
        return re.sub(r"[*_|\[\\]", lambda sign: f"&#{ord(sign[0])};", mathml)

    return FORMULA.sub(formula, notebook).replace("<details>", '<details markdown="1">')


def on_files(files: Any, config: Any) -> Any:
    reports = [path for path in (ROOT / "reports").rglob("*") if path.suffix in (".md", ".html", ".png")]
    for path in (ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "notebooks/README.md", *reports):
        files.append(File.generated(config, _in_site(path.relative_to(ROOT).as_posix()), abs_src_path=str(path)))
    for path in sorted(ROOT.glob("notebooks/*.ipynb")):
        text, made = MarkdownExporter().from_filename(str(path), {"output_files_dir": path.stem})
        files.append(File.generated(config, f"notebooks/{path.stem}.md", content=_as_page(text)))
        for name, content in made["outputs"].items():
            files.append(File.generated(config, f"notebooks/{name}", content=content))
    return files


def on_page_markdown(markdown: str, page: Any, files: Any, **_: Any) -> str:
    """Links are written for the repository. One to source code, which the site lacks, becomes its text."""
    here = Path(page.file.src_uri).parent
    folder = here if page.file.generated_by else Path("docs") / here

    def moved(link: re.Match[str]) -> str:
        path = Path(os.path.normpath(folder / link[2])).as_posix()
        if files.get_file_from_path(_in_site(path)) is None:
            return link[1][1:-1] if (ROOT / path).exists() else link[0]
        return f"{link[1]}({Path(os.path.relpath(_in_site(path), here)).as_posix()}{link[3] or ''})"

    def unescaped(row: re.Match[str]) -> str:
        """GitHub needs a bar escaped inside a table's code, and MkDocs would show the backslash."""
        return re.sub(r"`[^`]*`", lambda code: code[0].replace(r"\|", "|"), row[0])

    return LINK.sub(moved, re.sub(r"(?m)^\|.*", unescaped, markdown))
