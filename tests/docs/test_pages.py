"""What every page of the manual must get right, checked without running its examples."""

import ast
import inspect
import re
from urllib.parse import unquote, urlsplit

import pytest
from typer.main import get_command

import rung
from rung.cli import app
from rung.settings import Settings
from rung.settings.parsing import assignments, validate_settings
from rung.tasks import TASKS
from tests import public
from tests.docs import pages

SOURCE = pages.ROOT / "src" / "rung"
PROGRAM = get_command(app)
COMMAND = re.compile(r"(?:^(?:\$ )?|&& |-m )(rung (?:.*\\\n)*.*?)(?= &&| > | \| |$)", re.MULTILINE)

each_page = pytest.mark.parametrize("page", pages.PAGES, ids=lambda page: page.name)


def resolved(words):
    """The command that `words` begin with, and the rest of them."""
    command, rest = PROGRAM, words[1:]
    while hasattr(command, "commands") and rest and not rest[0].startswith("-"):
        assert rest[0] in command.commands, f"No such command: {' '.join(words)}"
        command, rest = command.commands[rest[0]], rest[1:]
    return command, rest


def check_line(line):
    command, rest = resolved(pages.words(line))
    if "--help" not in rest:
        parsed = command.make_context("rung", list(rest)).params
        for one in command.params:
            if "--set" in one.opts:
                validate_settings(assignments(parsed[one.name] or ()))


def check_mention(words):
    """In a sentence, a command may lack its arguments, and a flag its value."""
    command, rest = resolved(words)
    known = {"--help", *(flag for one in command.params for flag in one.opts)}
    assert {word for word in rest if word.startswith("--")} <= known, " ".join(words)


def check_python(code):
    for node in ast.walk(ast.parse(code)):
        match node:
            case ast.Import(names=names):
                assert not any(one.name.startswith("rung.") for one in names), ast.unparse(node)
            case ast.ImportFrom(module=module, names=names) if module.split(".")[0] == "rung":
                is_public = module == "rung" and {one.name for one in names} <= {*rung.__all__}
                assert is_public, ast.unparse(node)
            case ast.Attribute(value=ast.Name(id="rung"), attr=name):
                assert name in (*rung.__all__, "__version__"), ast.unparse(node)
            case ast.Attribute(value=ast.Name(id="run"), attr=name):
                assert hasattr(rung.Run, name) and name[0] != "_", ast.unparse(node)
            case ast.Call(func=ast.Attribute(value=ast.Name(id="rung"), attr="train")):
                known = {*inspect.signature(rung.train).parameters, *Settings.model_fields, None}
                assert {one.arg for one in node.keywords} <= known, ast.unparse(node)


def check_link(page, link):
    scheme, _, path, _, anchor = urlsplit(link)
    if not scheme:
        target = (page.parent / unquote(path)).resolve() if path else page
        assert target.exists(), link
        assert not anchor or unquote(anchor) in pages.anchors(target), link


@each_page
def test_command_lines_parse(page):
    for block in pages.blocks(page):
        if block.language == "console":
            texts = [command for command, _ in pages.exchanges(block)]
        else:
            texts = [block.text] if block.language in ("", "sh") else []
        for text in texts:
            for line in COMMAND.findall(text):
                check_line(line)


@each_page
def test_commands_and_settings_in_sentences_exist(page):
    for span in pages.spans(page):
        if re.match(r"rung [a-z-]", span):
            check_mention(span.split())
        assert {*re.findall(r"--set '?([a-z_0-9]+)=", span)} <= {*Settings.model_fields, "key"}


@each_page
def test_python_compiles_and_uses_only_public_names(page):
    for block in pages.blocks(page):
        if block.language == "python":
            check_python(block.text)


@each_page
def test_links_resolve(page):
    for link in pages.links(page):
        check_link(page, link)


@pytest.mark.parametrize(
    ("check", "wrong"),
    [
        (check_line, "rung trian a.csv"),
        (check_line, "rung train a.csv --taget y"),
        (check_line, "rung train a.csv --set dropot=0.1"),
        (check_line, "rung predict runs/a"),
        (lambda text: check_mention(text.split()), "rung vectors similar --explain"),
        (check_python, "from rung.settings import Recipe"),
        (check_python, "rung.fit('a.csv')"),
        (check_python, "rung.train('a.csv', epoch=3)"),
        (lambda link: check_link(pages.PAGES[0], link), "docs/nowhere.md"),
        (lambda link: check_link(pages.PAGES[0], link), "docs/tasks.md#nowhere"),
    ],
)
def test_the_checks_catch_a_slip(check, wrong):
    with pytest.raises(Exception, match=r"trian|taget|dropot|(?i:data)|explain|rung\b|nowhere"):
        check(wrong)


def test_commands_are_found_in_every_form():
    text = "rung a 1 && rung b > out\ntorchrun \\\n  -m rung c \\\n  --flag\npip install rung x\n"
    found = [pages.words(line) for line in COMMAND.findall(text)]
    assert found == [["rung", "a", "1"], ["rung", "b"], ["rung", "c", "--flag"]]


def test_the_readme_lists_every_page():
    listed = {urlsplit(link).path for link in pages.links(pages.PAGES[0])}
    assert {f"docs/{page.name}" for page in pages.PAGES[1:]} <= listed


def test_the_table_of_tasks_has_each_task_once():
    names = [row[0].strip("`") for row in pages.rows(pages.DOCS / "tasks.md")]
    assert sorted(names) == sorted(TASKS)


def test_the_table_of_findings_has_each_kind_once():
    cells = (row[0] for row in pages.rows(pages.DOCS / "findings.md", "the-kinds"))
    named = [kind for cell in cells for kind in re.findall(r"`([a-z-]+)`", cell)]
    assert sorted(named) == sorted(public.promised()["findings"])


@pytest.mark.parametrize("name", ["architecture.md", "new-task.md"])
def test_the_modules_that_a_page_names_exist(name):
    paths = [span for span in pages.spans(pages.DOCS / name) if re.fullmatch(r"[\w/]+\.py", span)]
    missing = [
        path
        for path in paths
        if not any((root / path).is_file() for root in (SOURCE, pages.ROOT))
        and path != "src/rung/tasks/mixer.py"  # the reader makes it
    ]
    assert paths and not missing


def test_the_architecture_names_every_layer():
    cells = (row[0] for row in pages.rows(pages.DOCS / "architecture.md", "layers"))
    named = {name for cell in cells for name in re.findall(r"`(\w+)`", cell)}
    layers = [*SOURCE.glob("[a-z]*.py"), *(one.parent for one in SOURCE.glob("*/__init__.py"))]
    assert named == {path.stem for path in layers}


def test_each_method_names_real_settings_and_modules():
    """Only a task knows its models, so the name of one has to stand in the source as a string."""
    source = "".join(path.read_text(encoding="utf-8") for path in SOURCE.rglob("*.py"))
    methods = [row for row in pages.rows(pages.DOCS / "methods.md") if not row[0].startswith("**")]
    assert len(methods) > 90
    for method, settings, modules, _ in methods:
        paths = re.findall(r"`(.+?)`", modules)
        assert paths and all((SOURCE / path).is_file() for path in paths), method
        for one in re.findall(r"`(.+?)`", settings):
            match one.split():
                case ["rung", *_] as words:
                    check_mention(words)
                case ["--task", name]:
                    assert name in TASKS
                case ["--model" | "--metric", name]:
                    assert f'"{name}"' in source or f'"{name.removesuffix("-attention")}"' in source
                case [flag] if flag.startswith("--"):
                    check_mention(["rung", "train", flag])
                case [name] if name.startswith("rung."):
                    check_python(name)
                case _ if "=" in one:
                    validate_settings(assignments([one]))
                case _:
                    assert one in Settings.model_fields
