import pytest

from arcfleet_controller.notices.targets import check_names, read_targets
from arcfleet_proto.errors import ArcfleetError, BadInput

SECRET = "s3cr3t"
ADDRESS = f"json://127.0.0.1/{SECRET}/#channel"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "targets.yaml"


@pytest.mark.parametrize(
    "text",
    [
        f"chat: {ADDRESS}",
        f"\ufeff# Ours.\r\n---\r\nchat: '{ADDRESS}'  # x\r\n",
        f"chat:\n  {ADDRESS}",
    ],
)
def test_a_target_is_a_name_and_an_address(file, text):
    file.write_text(text)
    assert read_targets(file) == {"chat": ADDRESS}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (ADDRESS, "line 1: write each target"),
        (f"chat:{ADDRESS}", "line 1: write each target"),
        (f"a: {ADDRESS}\n{ADDRESS}: chat", "line 2: a name has"),
        (f"a: {ADDRESS}\na: {ADDRESS}", "line 2: an earlier target"),
        (f"chat: [{ADDRESS}]", "line 1: a name stands for one address"),
        (f"chat: {SECRET}", "line 1: the address must be"),
        (f"```\nchat: {ADDRESS}\n```", "line 1: not valid YAML: remove the lines of backticks"),
        (f"a: {ADDRESS}\nb:\u00a0{ADDRESS}\n", "no-break space"),
        (f"chat: *{SECRET}", "line 1: not valid YAML"),
        (f"a: {ADDRESS}\n  {ADDRESS}", "line 1: the address runs on"),
        ("".join(f"t{n}: {ADDRESS}\n" for n in range(21)), "line 21: more than 20"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_is_placed_and_never_quoted(file, text, cause):
    file.write_text(text)
    with pytest.raises(BadInput, match=cause) as caught:
        read_targets(file)
    assert SECRET not in str(caught.value)
    with pytest.raises(ArcfleetError, match="the operator must mend"):
        check_names(file, ["chat"])
    check_names(file, [])


def test_an_unknown_name_is_refused_with_the_known_ones(file):
    with pytest.raises(
        BadInput, match=r"no target named 'chat': there are none yet.*targets\.yaml"
    ):
        check_names(file, ["chat"])
    file.write_text(f"chat: {ADDRESS}\nmail: {ADDRESS}")
    check_names(file, ["mail", "chat"])
    with pytest.raises(BadInput, match="no target of such a name: choose from chat, mail"):
        check_names(file, [ADDRESS])
