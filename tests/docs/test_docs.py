import dataclasses
import re
import textwrap
from pathlib import Path

import pytest

from ortwgpu import OrtError
from ortwgpu.experiments.review import RULES
from ortwgpu.providers.webgpu.options import WebGpuOptions
from tests.docs import operators, reference, repair_rules
from tests.providers.cpu.oracle import cpu_session, normal, one_node

ROOT = Path(__file__).parents[2]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def text_of(name):
    return PAGES[name].read_text(encoding="utf-8")


def python_blocks(name):
    return [textwrap.dedent(block) for block in re.findall(r"```python\n(.*?) *```", text_of(name), re.DOTALL)]


def anchors_of(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def unless_slow(name):
    """Lesson 13 repairs the same model."""
    return pytest.param(name, marks=[pytest.mark.exhaustive] * (name == "repair.md"))


@pytest.mark.parametrize("name", [unless_slow(name) for name in PAGES if python_blocks(name)])
def test_the_code_of_a_page_runs_from_top_to_bottom(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "node_modules").symlink_to(ROOT / "node_modules")
    namespace = {"__name__": "__main__"}
    for number, block in enumerate(python_blocks(name), 1):
        exec(compile(block, f"{name}, block {number}", "exec"), namespace)


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    for link in re.findall(r'(?:\]\(|src=")(?!https:)([^)"]+)', text_of(name)):
        file, _, anchor = link.partition("#")
        target = PAGES[name].parent / (file or name)
        assert target.exists(), link
        assert not anchor or anchor in anchors_of(target), link


def test_the_readme_lists_every_page():
    assert [name for name in PAGES if f"(docs/{name})" not in text_of("README.md")] == ["README.md"]


def test_every_webgpu_option_is_described():
    spellings = [field.metadata["spelling"] for field in dataclasses.fields(WebGpuOptions) if field.metadata]
    assert [name for name in spellings if f"| `{name}` |" not in text_of("api.md")] == []


def test_every_rule_is_described():
    described = re.findall(r"^\| (computation|execution|platform) \| `(\w+)`", text_of("contributing.md"), re.MULTILINE)
    assert described == [(rule.category, rule.name) for rule in RULES]


def test_every_public_name_has_a_docstring_and_the_reference_is_current():
    assert reference.undocumented() == []
    assert text_of("reference.md") == reference.page(), "run `make reference`"


def test_the_table_of_repair_rules_is_current():
    assert text_of("repair.md") == repair_rules.page(), "run `make reference`"


def test_the_folder_table_lists_every_folder():
    folders = {path.parent.name for path in ROOT.glob("ortwgpu/*/__init__.py")}
    assert {name for name in folders if f"`{name}/`" not in text_of("architecture.md")} == set()


def test_the_operator_page_is_current():
    stored, current = text_of("operators.md"), operators.page()
    if operators.REFUSED not in stored:  # that list is of other releases of onnx and onnxruntime
        stored, current = (text[: text.index("## Refused")] for text in (stored, current))
    assert stored == current, "run `make operators`"


def test_what_the_operator_page_calls_refused_is_refused():
    for domain, op_types in operators.refused_operators().items():
        for op_type in op_types:
            model, _ = one_node(op_type, normal(1, 1, 2, 2), domain=domain)
            with pytest.raises(OrtError, match=op_type):
                cpu_session(model)
