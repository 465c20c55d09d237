"""`arcfleet import`. The inputs are made up, in the shapes that llama-bench prints."""

import csv
import io
import json
from contextlib import closing

import pytest
from click.testing import CliRunner

from arcfleet.imports.llama_bench import read_output
from arcfleet.main import main
from arcfleet_controller.store import result_queries
from arcfleet_controller.store.database import Database, sqlite_url
from arcfleet_controller.view import ResultsQuery
from arcfleet_controller.web import pages
from arcfleet_proto.home import database_file
from tests.support.manual import claim

DOCUMENTED = claim("compare.md", "arcfleet import")
HEADER = """\
| model         |     size | params | backend | ngl | fa |  test |  t/s |
| ------------- | -------: | -----: | ------- | --: | -: | ----: | ---: |
"""
VULKAN = "ggml_vulkan: 0 = Intel(R) Arc(tm) B580 Graphics (BMG G21) (Mesa driver) | uma: 0\n"
SYCL = """\
|ID|        Device Type|                     Name|Version|units|
| 0| [level_zero:gpu:0]|  Intel Arc A770 Graphics|  12.55|  512|
| 1| [level_zero:gpu:1]|  Intel Arc A770 Graphics|  12.55|  512|
"""


def row(test="tg128", speed="50.25 ± 0.50", backend="Vulkan", model="toy 1B Q4_0"):
    return f"| {model} | 0.60 GiB | 1.10 B | {backend} | 99 | 1 | {test} | {speed} |\n"


def record(**changes):
    return {
        "build_commit": "abc1234",
        "build_number": 7000,
        "cpu_info": "Some Processor",
        "gpu_info": "Intel(R) Arc(TM) Pro B60 Graphics",
        "backends": "SYCL",
        "model_filename": "C:\\models\\toy-Q4_0.gguf",
        "model_type": "toy 1B Q4_0",
        "n_gpu_layers": 99,
        "flash_attn": -1,
        "tensor_buft_overrides": r"blk\.[0-9]{1,2}\.ffn=CPU",
        "n_prompt": 0,
        "n_gen": 128,
        "n_depth": 0,
        "avg_ts": 50.25,
        "stddev_ts": 0.5,
    } | changes


def as_csv(records, delimiter=","):
    out = io.StringIO()
    writer = csv.DictWriter(out, list(records[0]), delimiter=delimiter)
    writer.writeheader()
    writer.writerows(records)
    return out.getvalue()


def command(*words, status=0, input=None):
    done = CliRunner().invoke(main, words, input=input, catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done


def imported(text, *options):
    return json.loads(command("import", "-", "--format", "json", *options, input=text).stdout)


def rows_of(text):
    return read_output(text, "paste").rows


TWO = [record(n_prompt=512, n_gen=0, avg_ts=1200.5), record(n_depth=4096)]


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(TWO, indent=2),
        json.dumps(TWO, indent=2).removesuffix("]"),
        '\nwarning: {a "log} line\n'.join(map(json.dumps, TWO)),
        as_csv(TWO),
        as_csv(TWO, ";"),
    ],
)
def test_every_machine_format_reads_alike_among_other_lines(text):
    rows = imported(f"My run:\n```\n$ llama-bench -o x\n{text}\n```\nThanks, all!\n")
    assert [(r["model"], r["hardware"], r["metric"], r["value"]) for r in rows] == [
        ("toy-Q4_0.gguf", "B60", "pp512", 1200.5),
        ("toy-Q4_0.gguf", "B60", "tg128@d4096", 50.25),
    ]
    assert (rows[0]["build"], rows[0]["settings"]["fa"]) == ("b7000 abc1234", "-1")


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "".join(f"> {line}" for line in text.splitlines(keepends=True)),
        lambda text: text.replace("±", "┬▒"),
        lambda text: text.replace("50.25 ± 0.50", "**50,25** +/- 0,50"),
        lambda text: text.replace(" | ", "\t").replace("| ", "").replace(" |", ""),
    ],
)
def test_a_table_is_read_however_it_was_pasted(change):
    (found,) = rows_of(change(HEADER + row()))
    assert (found.metric, found.value, found.stddev) == ("tg128", 50.25, 0.5)


def test_each_table_has_its_own_cards_build_and_tests():
    first = VULKAN + HEADER + row("pp 512") + row("pp4096+tg128") + "\nbuild: aaa1111 (4000)\n"
    second = HEADER + SYCL + row("tg128 @ d512", backend="SYCL") + "\nbuild: bbb2222 (1)\n"
    assert [(r.metric, r.hardware, r.build) for r in rows_of(first + second)] == [
        ("pp512", "B580", "b4000 aaa1111"),
        ("pp4096+tg128", "B580", "b4000 aaa1111"),
        ("tg128@d512", "2 x A770", "bbb2222"),
    ]
    assert rows_of("build: aaa1111 (4000)\n" + HEADER + row())[0].build == "b4000 aaa1111"
    assert rows_of(VULKAN + HEADER + row(backend="SYCL"))[0].hardware == "unknown"


@pytest.mark.parametrize(
    ("changes", "hardware"),
    [
        ({}, "A750 + B580"),
        ({"devices": "SYCL1"}, "B580"),
        ({"split_mode": "none", "main_gpu": 0}, "A750"),
        ({"tensor_split": "0.00/1.00"}, "B580"),
        ({"n_gpu_layers": 0}, "CPU + A750 + B580"),
        ({"devices": "none"}, "Some Processor"),
        ({"gpu_info": "llvmpipe (LLVM 15, 256 bits)"}, "llvmpipe"),
        ({"gpu_info": ""}, "Some Processor"),
        ({"gpu_info": "Intel(R) Graphics (BMG G31)"}, "B65 or B70 (BMG G31)"),
    ],
)
def test_only_the_hardware_that_ran_is_named(changes, hardware):
    both = {"gpu_info": "Intel(R) Arc(TM) A750 Graphics, Intel(R) Arc(TM) B580 Graphics"}
    assert rows_of(json.dumps(record(**both | changes)))[0].hardware == hardware


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("", "it is empty"),
        ("[\n", "ended before its first test"),
        (HEADER, "ended before its first test"),
        ("[\nmain: error: failed to load model 'x'\n", "failed to load model"),
        ("a log line\n", "no table, JSON"),
        ("| toy | tg128 | 50.25 |", "line 1: this result is cut short, or does not fit"),
        (HEADER + row()[:-12], "line 3: this result is cut short"),
        (json.dumps(record())[:-20], "line 1: this result is cut short"),
        (HEADER + row(speed="1,234"), "two ways"),
        (HEADER + row(speed="nan ± nan"), "'nan' is not a speed"),
        (json.dumps(record(avg_ts=-5)), "'-5' is not a speed"),
        (HEADER + row() * 2001, "more than 2,000"),
    ],
    ids=range(12),
)
def test_a_file_with_no_result_says_why_and_nothing_is_kept(text, why, tmp_path):
    (tmp_path / "good.md").write_text(HEADER + row())
    assert why in command("import", str(tmp_path / "good.md"), "-", input=text, status=2).stderr
    assert not database_file().exists()


def test_the_manuals_commands_work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bench.json").write_text(json.dumps([record()]))
    (tmp_path / "issue-comment.md").write_text(f"I get this:\n{VULKAN}{HEADER}{row()}")
    (tmp_path / "table.md").write_text(HEADER + row(speed="61.00 ± 0.40"))
    two_files, named_card = (command(*words).stdout for words in DOCUMENTED)
    assert "B60" in two_files and "B580" in two_files and "B70" in named_card


def test_rows_without_a_header_are_read_by_their_shape():
    runs = (f"{VULKAN}{row(speed=f'{n} ± 1')}build: abc ({n})\n" for n in (20, 30))
    found = rows_of("".join(runs))
    assert [(r.value, r.build) for r in found] == [(20, "b20 abc"), (30, "b30 abc")]
    assert dict(found[0].settings) == {"column_5": "99", "column_6": "1"}


def test_a_damaged_row_is_named_and_the_others_are_kept():
    done = command("import", "-", input=HEADER + row() + row("pp512")[:-12])
    assert "left out -, line 4" in done.stderr
    assert "added 1 result as job 1" in done.stdout


def test_importing_twice_adds_only_what_is_new_and_can_name_the_hardware():
    table = HEADER + row()
    assert "--hardware" in command("import", "-", input=table).stderr
    (again,) = imported(table, "--hardware", "B70")
    assert (again["job"], again["new"], again["hardware"]) == ("1", False, "B70")
    assert "on B70" in command("report", "1").stdout
    assert len(json.loads(command("jobs", "--format", "json").stdout)) == 1
    grown = imported(VULKAN + table + row("pp512"), "--hardware", "A380")
    assert [(r["job"], r["hardware"]) for r in grown] == [("1", "B70"), ("2", "B580")]


def test_rows_are_marked_wherever_they_show_and_get_no_verdict():
    speeds = row("pp8+tg8", "9.00", model="=<b>") + row("pp8+tg8", "20.00", model="=<b>")
    imported(VULKAN + HEADER + speeds)
    shown = {"jobs": command("jobs").stdout, "status": command("status", "1").stdout}
    for format in ("text", "markdown", "html", "csv", "json"):
        shown[format] = command("report", "1", "--format", format, "--fail-on", "any").stdout
    database = Database(sqlite_url(database_file()))
    with database.reading() as connection:
        page = result_queries.results_page(connection, ResultsQuery(hardware="B580"))
        assert not result_queries.latest_results(connection).rows
        assert not result_queries.unsummarised(connection)
    database.close()
    shown["page"] = pages.render("results.html", vars(page), {})
    for place, text in shown.items():
        assert "imported and unchecked" in text.replace("_", " "), place
    assert "=<b>" not in shown["html"] + shown["page"] + shown["markdown"]
    assert "'=<b>" in shown["csv"]
    (table,) = page.groups
    assert [(r.value, r.verdict, r.ratio) for r in table.rows] == [(20, "", None), (9, "", None)]
    assert "nothing is compared" in command("diff", "1", "1", status=2).stderr
    assert "no job file" in command("report", "1", "--repro", status=2).stderr


def test_an_import_cannot_be_run_again_and_its_id_is_not_reused():
    imported(HEADER + row())
    assert "nothing to run" in command("rerun", "1", status=2).stderr
    command("delete", "1")
    assert [(r["job"], r["new"]) for r in imported(HEADER + row())] == [("2", True)]


def test_an_operator_imports_into_the_controllers_own_database(store_url, monkeypatch):
    monkeypatch.setenv("ARCFLEET_DATABASE", store_url)
    text = HEADER + row(model="toy\0 1B %s")
    assert [each["new"] for each in imported(text)] == [True]
    again = imported(text + row("pp512"), "--hardware", "B70")
    assert [(each["job"], each["new"]) for each in again] == [("1", False), ("2", True)]
    with closing(Database(store_url)) as database, database.reading() as connection:
        page = result_queries.results_page(connection, ResultsQuery(hardware="B70"))
        assert sorted(table.metric for table in page.groups) == ["pp512", "tg128"]
        assert result_queries.latest_results(connection).rows == []
    assert not database_file().exists()
