"""An error inside an audit leaves the model running, and the audit red."""

import io
import json
import sys

import pytest
import torch
from torch import nn

import fpconform
from fpconform import _core
from fpconform._audit import auditor, operators
from fpconform._audit.sampling import pick

CODES = torch.arange(-64, 64, dtype=torch.int8).reshape(8, 16)


@torch.library.custom_op("errors::copied", mutates_args=())
def copied(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


class Model(nn.Module):
    def forward(self, x):
        return x.to(torch.float8_e4m3fn), torch._int_mm(CODES, CODES.t())


class Unprintable(Exception):
    def __str__(self):
        raise ValueError


def raising(error):
    def step(*_, **__):
        raise error

    return step


def audited(job, **settings):
    """Returns the report of `job` and of one right call, once the job's result is known to be untouched."""
    with fpconform.audit(raising=False, **{"reproducers": None} | settings) as report:
        CODES.float().to(torch.float8_e5m2)
        results = job()
    for got, expected in zip(results, job(), strict=True):
        assert torch.equal(got.view(torch.uint8), expected.view(torch.uint8))
    return report


def is_incomplete(report, words):
    return (
        report.exit_code == 1
        and report.text.splitlines()[-1].startswith("INCOMPLETE")
        and words in report.text
        and words in json.loads(report.json)["faults"][0]
        and words in report.junit
    )


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (RuntimeError("shape is invalid\nand more"), "RuntimeError: shape is invalid"),
        (NotImplementedError("isnan is not implemented"), "isnan is not implemented"),
        (MemoryError(), "MemoryError"),
        (OSError("caf\udce9"), "OSError: caf\\udce9"),
        (Unprintable(), "Unprintable"),
    ],
)
def test_a_reader_that_raises_is_shown_in_its_layer(error, words, monkeypatch):
    monkeypatch.setitem(operators.READERS, "aten._int_mm", raising(error))
    report = audited(lambda: Model()(torch.ones(8)))
    assert is_incomplete(report, words), report.text
    assert [(layer.module, layer.status) for layer in report.layers][1] == ("Model", "unjudged")
    assert "not judged: 1 x aten._int_mm in Model: the audit met an error" in report.text
    assert [each["status"] for each in report.results] == ["pass", "pass", "unsupported"]


@pytest.mark.parametrize(
    "step", ["is_made_of_others", "is_low_precision", "verify_arguments", "has_nan", "_shares"]
)
def test_no_step_raises_into_the_model(step, monkeypatch):
    monkeypatch.setattr(auditor, step, raising(KeyError("planted")))
    assert is_incomplete(audited(lambda: Model()(torch.ones(8))), "planted")


def test_the_error_is_raised_on_leaving_and_not_before(monkeypatch):
    monkeypatch.setitem(operators.READERS, "aten._int_mm", raising(KeyError("planted")))
    outs = []
    with pytest.raises(fpconform.ConformanceError, match="planted"), fpconform.audit():
        outs += [Model()(torch.ones(8)) for _ in range(2)]
    assert len(outs) == 2


@pytest.mark.parametrize(
    ("mapping", "words"),
    [
        (lambda out: {}, "TypeError"),
        (lambda out, x: {"x": x}, "KeyError"),
        (lambda out, x: {"out": out, "x": x, "op": "banana"}, "banana"),
    ],
)
def test_a_mistake_in_a_mapping_is_not_green(mapping, words):
    assert is_incomplete(audited(lambda: [copied(CODES)], operators={copied: mapping}), words)


def test_a_mapping_may_decline():
    report = audited(lambda: [copied(CODES)], operators={copied: raising(NotImplementedError("not yet"))})
    assert report
    assert "errors.copied in (no module): not yet" in report.text


def test_a_module_that_cannot_be_named_still_runs():
    class Nameless(Model):
        named_children = raising(KeyError("planted"))

    report = audited(lambda: Nameless()(torch.ones(8)))
    assert is_incomplete(report, "forward in Nameless could not be judged")
    assert [layer.status for layer in report.layers] == ["pass", "unjudged"]


def test_a_wrong_call_is_named_though_it_cannot_be_saved(monkeypatch, tmp_path):
    monkeypatch.setattr(_core, "dump_bytes", raising(ValueError("planted")))
    x = torch.ones(8).to(torch.float8_e4m3fn)
    mapped = {copied: lambda out, x: {"out": out, "x": x, "op": "neg"}}
    report = audited(lambda: [copied(x)], operators=mapped, reproducers=tmp_path)
    assert report.text.splitlines()[-1].startswith("FAILED")
    assert "The first wrong call is errors.copied" in report.text
    assert "could not be saved: ValueError: planted" in report.text


def test_the_models_own_error_and_an_interruption_pass_through(monkeypatch):
    with pytest.raises(RuntimeError, match="size"), fpconform.audit():
        torch._int_mm(CODES, CODES)
    monkeypatch.setattr(auditor, "verify_arguments", raising(KeyboardInterrupt()))
    with pytest.raises(KeyboardInterrupt), fpconform.audit():
        torch._int_mm(CODES, CODES.t())


def test_no_index_out_of_range_reaches_a_kernel():
    """The meta device checks nothing, as a GPU does not before its kernel traps."""
    with pytest.raises(IndexError):
        pick(torch.empty(4, 2, device="meta"), torch.tensor([0, 4]))


def test_a_call_that_a_graph_records_is_not_read(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    with fpconform.audit(raising=False) as report:
        torch._int_mm(CODES, CODES.t())
    assert [each["reason"] for each in report.results] == ["it was recorded into a CUDA graph"]


def test_any_name_of_a_module_can_be_printed(monkeypatch):
    model = nn.Sequential()
    model.add_module("caf\xe9\udce9", Model())
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii"))
    with fpconform.audit(model):
        model(torch.ones(8))
    sys.stdout.seek(0)
    assert "caf\\xe9\\udce9" in sys.stdout.read()


def test_what_has_no_right_value_is_declined_and_is_no_error():
    report = audited(lambda: [CODES @ CODES.t(), torch._int_mm(CODES[:, :0], CODES[:, :0].t())])
    assert report
    assert "wrap around at 8 bits" in report.text
    assert "without terms" in report.text


def test_padding_tokens_do_not_use_up_the_sample():
    torch.manual_seed(0)
    q, k, v = (torch.randn(3, 2, 64, 16).bfloat16() for _ in "qkv")
    mask = torch.zeros(3, 1, 64, 64, dtype=q.dtype)
    mask[:, :, :60] = mask[0] = torch.finfo(q.dtype).min
    for seed in range(4):
        report = audited(lambda: [nn.functional.scaled_dot_product_attention(q, k, v, mask)], seed=seed)
        assert [each["status"] for each in report.results] == ["pass", "pass"]
        assert report.results[1]["strength"]["outputs"] == 4 * 16
