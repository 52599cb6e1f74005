"""check(kernel, reference=, inputs=): each kind of hazard tells a planted mistake from its right twin."""

import json
import random
import time
from functools import partial
from itertools import count, pairwise

import numpy as np
import pytest

import fpconform

torch = pytest.importorskip("torch")

BF16, F16 = torch.bfloat16, torch.float16
EXAMPLE = "size/ordinary/rows=6,width=32"


def make(rows=6, width=32):
    return {"x": torch.randn(rows, width).to(F16), "gain": (0.5 + torch.rand(width)).to(F16)}


def scaled(x, gain):
    return (x.float() * gain.float()).to(F16)


def unit_rows(x, gain):
    h = x.float()
    squares = h.square().sum(-1, keepdim=True)
    return (h / squares.sqrt().clamp(min=1e-12) * gain).to(F16)


def softmax(x, gain):
    return (x.float().softmax(-1) * gain).to(F16)


def check(kernel, *patterns, reference=scaled, inputs=make, **settings):
    settings = {"raising": False, "tier": "standard", "seed": 1} | settings
    return fpconform.check(kernel, *patterns, reference=reference, inputs=inputs, **settings)


def with_status(report, status):
    return [each for each in report.results if each["status"] == status]


def finding(report):
    return next(each for each in report.results if "reproducer" in each)


def tell_apart(kernel, kind, **settings):
    """The mistake passes on the example, so only the hazard can have caught it."""
    example = "size/ordinary/example"
    assert check(partial(kernel, planted=True), example, **settings).exit_code == 0
    settings = {"tier": "smoke"} | settings
    right, wrong = (check(partial(kernel, planted=each), kind, **settings) for each in (False, True))
    assert (right.exit_code, wrong.exit_code) == (0, 1), right.text + wrong.text
    return finding(wrong)


def test_range_names_the_intermediate_that_overflows():
    def kernel(x, gain, planted):
        squares = (x.float() ** 2).sum(-1, keepdim=True)
        if planted:
            squares = squares.masked_fill(squares > 65504, torch.inf)
        return (x.float() * gain * squares.clamp(min=1e-24).rsqrt()).to(F16)

    cause = tell_apart(kernel, "range", reference=unit_rows)["cause"]
    assert cause["id"] == "f16-overflow"
    assert "squares = h.square().sum" in cause["facts"][0]


def test_range_covers_another_order_of_the_scales():
    def inputs():
        a, b = torch.randn(2, 8, 128).to(torch.float8_e4m3fn)
        return {"a": a, "b": b, "scale_a": torch.rand(8, 1) + 0.1, "scale_b": torch.rand(8, 1) + 0.1}

    def reference(a, b, scale_a, scale_b):
        return ((a.float() * scale_a) @ (b.float() * scale_b).T).to(F16)

    def kernel(a, b, scale_a, scale_b, planted):
        sums = a.float() @ b.float().T
        return ((sums.clamp(-65504, 65504) if planted else sums) * scale_a * scale_b.T).to(F16)

    assert (
        "product of a and b"
        in tell_apart(kernel, "range/*:scale*,*:scale*/*", reference=reference, inputs=inputs)["hunts"]
    )


def test_range_reaches_below_f16():
    def kernel(x, gain, planted):
        squares = x.float() ** 2
        squares = squares.masked_fill(planted & (squares < 2**-24), 0).sum(-1, keepdim=True)
        return (x.float() * gain * squares.clamp(min=1e-24).rsqrt()).to(F16)

    assert "x:scale-" in tell_apart(kernel, "range", reference=unit_rows)["case"]


def test_range_has_logits_far_below_zero():
    def kernel(x, gain, planted):
        top = x.float().amax(-1, keepdim=True)
        terms = (x.float() - (top.clamp(min=0) if planted else top)).exp()
        return (terms / terms.sum(-1, keepdim=True) * gain).to(F16)

    tell_apart(kernel, "range/x:below*", reference=softmax)


def test_precision_shows_a_mean_in_16_bits():
    def centered(x, gain):
        return (x.float() - x.float().mean(-1, keepdim=True)).to(F16)

    def kernel(x, gain, planted):
        mean = x.double().mean(-1, keepdim=True)
        return (x - torch.where(planted & (mean.abs() > 4), mean.to(F16), mean)).to(F16)

    assert tell_apart(kernel, "precision", reference=centered)["cause"]["id"] == "step-rounded"


def test_the_full_tier_defeats_a_variance_in_one_pass():
    def inputs():
        return {"x": torch.randn(6, 32)}

    def reference(x):
        return (x - x.mean(-1, keepdim=True)).square().mean(-1)

    def kernel(x, planted):
        return (
            x.square().mean(-1) - x.mean(-1).square() if planted else x.double().var(-1, correction=0).float()
        )

    tell_apart(kernel, "precision/x:above+10", reference=reference, inputs=inputs, tier="full")


def test_equality_has_rows_of_zeros():
    def kernel(x, gain, planted):
        norm = x.float().norm(dim=-1, keepdim=True)
        return (x * gain.float() / (norm if planted else norm.clamp(min=1e-12))).to(F16)

    assert "zero" in tell_apart(kernel, "equality", reference=unit_rows)["case"]


def test_equality_hides_the_first_block_of_logits():
    def kernel(x, gain, planted):
        top, total = torch.full((len(x), 1), -torch.inf if planted else -1e30), 0
        for block in x.float().split(8, -1):
            old, top = top, top.maximum(block.amax(-1, keepdim=True))
            total = total * (old - top).exp() + (block - top).exp().sum(-1, keepdim=True)
        return ((x - top).exp() / total * gain).to(F16)

    assert "hidden-blocks" in tell_apart(kernel, "equality/x:hidden*", reference=softmax)["case"]


def paged_inputs(length=21):
    pages = -(-length // 8)
    return {
        "cache": torch.randn(pages + 2, 8, 16),
        "table": torch.randperm(pages + 2)[:pages],
        "length": length,
    }


def paged_sum(cache, table, length):
    return (2 * cache)[table].flatten(0, 1)[:length].sum(0)


def test_poison_lies_beyond_a_length_within_a_page():
    def kernel(cache, table, length, planted):
        rows = cache[table].flatten(0, 1).double()
        is_used = torch.arange(len(rows))[:, None] < length
        return 2 * (rows * is_used if planted else rows.where(is_used, 0)).sum(0).float()

    found = tell_apart(kernel, "poison", reference=paged_sum, inputs=paged_inputs)
    assert found["cause"]["id"] == "reads-unused-memory"


def test_poison_is_in_all_that_is_unread_and_nothing_else():
    seen = []

    def kernel(**arguments):
        seen.append(arguments)
        return paged_sum(**arguments)

    assert check(kernel, "poison/all:unread/length=21", reference=paged_sum, inputs=paged_inputs)
    cache, table = seen[0]["cache"], seen[0]["table"]
    assert cache[table].flatten(0, 1)[:21].isfinite().all()
    assert cache.isfinite().sum() == 21 * 16


def test_sizes_leave_no_gap_and_a_failure_shrinks_to_its_onset():
    sizes = set()

    def kernel(x, gain, planted):
        sizes.add(len(x))
        out = scaled(x, gain)
        out[65535 if planted else len(x) :] = 0
        return out

    found = tell_apart(kernel, "size", inputs=lambda rows=6: make(rows, 2), tier="standard")
    assert found["onsets"] == [{"axis": "rows", "passes": 65535, "fails": 65536}]
    assert {1, 2, 3, 63, 64, 65, 127, 128, 129, 32768, 65536} <= sizes
    ordered = sorted(sizes)
    assert all(larger <= 2 * smaller for smaller, larger in pairwise(ordered))


def test_memory_names_the_tensor_whose_stride_is_ignored():
    def kernel(x, gain, planted):
        return scaled(x.as_strided(x.shape, (x.shape[1], 1)) if planted else x, gain)

    cause = tell_apart(kernel, "memory")["cause"]
    assert (cause["id"], cause["facts"]) == ("strides", ["x:slice+1 alone makes it fail"])


def test_history_has_new_values_at_the_same_addresses():
    kept = {}

    def kernel(x, gain, planted):
        key = gain.data_ptr(), 0 if planted else gain._version
        # The tensor is kept too, so that no other gets its address.
        return scaled(x, kept.setdefault(key, (gain.float(), gain))[0])

    found = tell_apart(kernel, "history")
    assert "same-addresses" in found["case"]
    assert found["cause"]["id"] == "reads-stale-memory"


def test_history_has_a_larger_call_first():
    rows = []

    def kernel(x, gain):
        rows.append(x.shape)
        return scaled(x, gain)

    assert check(kernel, "history/all:after-larger/example")
    assert rows == [(13, 32), (6, 65), (6, 32)]


def test_a_failure_that_does_not_repeat_is_a_race():
    factors = iter([2])
    report = check(lambda x, gain: scaled(x, gain) * next(factors, 1), EXAMPLE)
    assert report.results[0]["cause"]["id"] == "race"


def test_inputs_depend_on_the_seed_and_the_id_alone():
    def noisy(rows=6):
        return make(rows) | {"x": (torch.randn(rows, 32) + np.random.rand() + random.random()).to(F16)}

    def digests(*patterns, seed=1):
        report = check(scaled, *patterns, inputs=noisy, tier="smoke", seed=seed)
        return {each["case"]: each["digest"] for each in with_status(report, "pass")}

    state = torch.get_rng_state(), random.getstate()
    first = digests()
    assert torch.equal(state[0], torch.get_rng_state())
    assert state[1] == random.getstate()
    assert digests(*reversed(first)) == first
    assert digests("size/ordinary/rows=6", seed=2).items().isdisjoint(first.items())


def test_signs_multiples_masks_and_fixed_tensors_are_kept():
    def inputs(rows=6, width=32, terms=3):
        steps = {"steps": torch.arange(width) - 3.0, "mask": (torch.arange(width) % 2).float()}
        return make(rows, width) | steps | {"power": torch.arange(width).remainder(3).exp2(), "terms": terms}

    def reference(x, gain, steps, mask, power, terms):
        return x.float() * gain * power + steps * mask

    def kernel(x, gain, steps, mask, power, terms):
        assert (gain > 0).all()
        assert (power.frexp().mantissa == 0.5).all()
        assert (terms, len(gain) % 8) == (3, 0)
        assert torch.equal(steps, torch.arange(len(gain)) - 3.0)
        assert torch.equal(mask, torch.arange(len(gain)) % 2.0)
        return reference(x, gain, steps, mask, power, terms)

    settings = {"multiples": {"width": 8}, "fixed": ["steps", "terms"], "tier": "smoke"}
    report = check(kernel, reference=reference, inputs=inputs, **settings)
    assert report
    assert not with_status(report, "unsupported")


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu", "float64"])
def test_every_float_is_varied_and_keeps_its_structure(dtype):
    def inputs():
        x = torch.randn(8, 16).abs().add(0.1).to(getattr(torch, dtype))
        return {"x": x, "rest": [torch.randn(8, 16).triu(), torch.randint(-8, 8, (16,)).float()]}

    def reference(x, rest):
        return x.float() * rest[0] + rest[1]

    seen = set()

    def kernel(x, rest):
        seen.add(float(x.double().max()))
        assert not rest[0].tril(-1).any()
        assert torch.equal(rest[1], rest[1].round())
        return reference(x, rest)

    report = check(kernel, reference=reference, inputs=inputs, device="cpu")
    assert report
    assert not with_status(report, "unsupported")
    assert max(seen) > 100 * min(seen)


def test_inputs_that_ignore_the_seed_are_pointed_out():
    def inputs():
        return make() | {"gain": torch.tensor(np.random.default_rng().random(32)).to(F16)}

    assert "another gain for the same seed" in check(scaled, "size", inputs=inputs).text
    assert "same seed" not in check(scaled, EXAMPLE).text


def test_a_single_row_meets_long_rows_and_long_axes_meet_each_other():
    shapes = set()

    def kernel(x, gain):
        shapes.add(tuple(x.shape))
        return scaled(x, gain)

    check(kernel, "size", *(f"!*={size}*" for size in (1025, 2049, 4097, 8193, 16385, 32768, 65536)))
    assert {(1, 65), (1, 129), (1, 257), (1, 513), (129, 513)} <= shapes


def test_raising_declines_a_varied_input_and_fails_the_example():
    def kernel(x, gain, rows):
        if len(x) == rows:
            raise ValueError("no such size")
        return scaled(x, gain)

    report = check(partial(kernel, rows=1), EXAMPLE, "size/ordinary/rows=1")
    assert [each["status"] for each in report.results] == ["pass", "unsupported"]
    assert "1 x the kernel declines with ValueError: no such size" in report.text
    with pytest.raises(fpconform.ConformanceError, match="ValueError: no such size"):
        check(partial(kernel, rows=6), EXAMPLE, raising=True)


@pytest.mark.parametrize(
    ("reference", "case", "reason"),
    [
        (lambda x, gain: x / x.abs().amax(), "equality/x:zero/example", "gives NaN"),
        (lambda x, gain: x / (x * x).sum(-1, keepdim=True).sqrt(), "range/x:scale+10/example", ""),
        (
            lambda x, gain: (x.float() * 1.1).to(BF16) - (x.float() * 1.1001).to(BF16),
            "range/x:scale+1/example",
            "",
        ),
    ],
)
def test_an_input_that_the_reference_cannot_take_neither_fails_nor_passes(reference, case, reason):
    report = check(lambda x, gain: reference(x, gain) + 1, case, reference=reference)
    assert (report.exit_code, report.results[0]["status"]) == (77, "weak")
    assert reason in report.results[0]["reason"]


def test_what_the_reference_writes_is_an_output_and_all_else_must_stay():
    def in_place(x, gain):
        x.copy_(scaled(x, gain))

    def overrun(x, gain):
        x.as_strided([1], [1], x.storage_offset() + x.shape[1]).zero_()
        return in_place(x, gain)

    def symptoms(kernel, case=EXAMPLE):
        result = check(kernel, case, reference=in_place, shrink=False).results[0]
        return (
            result["failure"]["findings"][0]["symptoms"] if result["status"] == "fail" else result["status"]
        )

    assert symptoms(lambda x, gain: x.mul_(gain)) == "pass"
    assert "wrong-value" in symptoms(lambda x, gain: None)
    assert symptoms(lambda x, gain: (x.mul_(gain), gain.zero_())) == ["input-changed"]
    assert symptoms(in_place, "memory/x:slice+1/example") == "pass"
    assert symptoms(overrun, "memory/x:slice+1/example") == ["out-of-bounds-write"]


def test_the_rerun_is_a_call_that_fails_again():
    def kernel(x, gain):
        return scaled(x, gain) * (1 + (len(x) > 9))

    found = finding(check(kernel, "size/ordinary/rows=40"))
    assert found["reproducer"]["shapes"] == "rows=10,width=1"
    with pytest.raises(fpconform.ConformanceError, match="rows=10,width=1"):
        eval(found["reproducer"]["replay"], globals() | {"kernel": kernel})


@pytest.mark.parametrize(("error", "last"), [("launch_error", "pass"), ("sticky_error", "skipped")])
def test_an_error_that_is_left_on_the_gpu_fails_its_case(error, last, plug_in):
    gpu = plug_in("sm_90")

    def kernel(x, gain):
        assert x.is_cuda
        out = scaled(x, gain)
        if len(x) == 2:
            setattr(gpu, error, "invalid configuration argument")
        return out

    cases = [EXAMPLE, "size/ordinary/rows=2", "memory/x:slice+1/rows=3"]
    report = check(kernel, *cases, device="cuda")
    assert [each["status"] for each in report.results] == ["pass", "fail", last]
    assert report.results[0]["target"] == "sm_90"


def test_modules_gradients_and_attributes_of_parameters_survive_the_copies():
    def inputs(rows=3):
        x = torch.nn.Parameter(torch.randn(rows, 8))
        x.factor = 3
        return {"layer": torch.nn.Linear(8, 4), "x": x}

    def reference(layer, x):
        assert isinstance(x, torch.nn.Parameter)
        (layer(x).square().sum() * x.factor).backward()
        return x.grad

    def kernel(layer, x):
        return 2 * x.factor * layer(x) @ layer.weight

    report = check(kernel, reference=reference, inputs=inputs, tier="smoke")
    assert report
    assert not with_status(report, "unsupported")
    assert {each["case"].split("/")[0] for each in with_status(report, "pass")} >= {
        "range",
        "memory",
        "history",
    }


def test_the_gate_decides(monkeypatch):
    assert check(scaled, EXAMPLE, must_catch=1e-12, reference=softmax).exit_code == 1
    monkeypatch.setenv("FPCONFORM_REQUIRE_TARGET", "gfx1250")
    assert check(scaled, EXAMPLE).exit_code == 3


def test_a_budget_says_what_it_left_out():
    def slow(x, gain):
        time.sleep(1)
        return scaled(x, gain)

    report = check(slow, budget="1s")
    assert report
    assert json.loads(report.json)["budget"] == 1
    assert {each["left_out"] for each in with_status(report, "skipped")} == {True}


@pytest.mark.parametrize(
    ("pattern", "settings", "message"),
    [
        ("size", {"inputs": None}, "give both"),
        ("size", {"inputs": {}}, "give a function"),
        ("size", {"inputs": lambda rows: {}}, "needs a default"),
        ("size", {"inputs": lambda: ()}, "must return a dictionary"),
        ("size", {"multiples": {"depth": 2}}, "the axes are: rows, width"),
        ("size", {"multiples": {"rows": 4}}, "no multiple of 4"),
        ("size", {"fixed": ["y"]}, "fixed names y"),
        ("size", {"options": {"depth": [1]}}, "inputs may vary: rows, width"),
        ("size", {"options": {"rows": "some"}}, "give a list"),
        ("size", {"options": {"rows": [lambda: 1, lambda: 2]}}, "both spelled lambda"),
        ("size", {"in_place": {"x": "gain"}}, "no argument that the reference writes"),
        ("size/ordinary/width=12", {"multiples": {"width": 8}}, "no multiple of 8"),
        ("size", {"tier": "huge"}, "smoke"),
        ("size", {"budget": "soon"}, "such as 30m"),
        ("size", {"reference": lambda x, gain: None}, "returns nothing"),
        ("matmul", {}, "selects no case"),
        ("range/nothing*", {"tier": "smoke"}, "select no case"),
        ("range/y:scale+1/example", {}, "no tensor that may be varied"),
        ("range/x:melt/example", {}, "does not exist"),
        ("size/ordinary/depth=3", {}, "no size of an axis"),
    ],
)
def test_bad_arguments_are_refused(pattern, settings, message):
    with pytest.raises(fpconform.UsageError, match=message):
        check(scaled, pattern, **settings)


def test_a_boolean_parameter_is_tried_both_ways():
    def with_option(rows=6, interleaved=False):
        return {"x": torch.randn(rows, 8), "interleaved": interleaved}

    def first_halves(x, interleaved):
        return (x[:, ::2] if interleaved else x[:, :4]) * 3

    settings = {"reference": first_halves, "inputs": with_option, "tier": "smoke"}
    assert check(first_halves, "size", **settings).exit_code == 0
    wrong = check(lambda x, interleaved: first_halves(x, False), "size", **settings)
    assert {each["case"].split(",")[-1] for each in with_status(wrong, "fail")} == {"interleaved=true"}
    assert (
        check(
            lambda x, interleaved: first_halves(x, False), "size", fixed=["interleaved"], **settings
        ).exit_code
        == 0
    )


def test_a_dtype_meets_the_hazards_of_its_own_range():
    def inputs(dtype=BF16):
        return {"x": torch.randn(6, 32).to(dtype)}

    def reference(x):
        return x.float().square().sum(-1).sqrt().to(x.dtype)

    def kernel(x, planted):
        squares = x.double().square().sum(-1)
        if planted and x.dtype == F16:
            squares = squares.masked_fill(squares > 65504, torch.inf)
        return squares.sqrt().to(x.dtype)

    found = tell_apart(kernel, "range", reference=reference, inputs=inputs)
    assert found["case"].endswith("/dtype=float16")
    assert found["cause"]["id"] == "f16-overflow"
    assert "it passes without dtype=float16" in found["cause"]["facts"]


def test_listed_options_meet_each_other():
    def inputs(activation=torch.relu, group=4):
        return {"x": torch.randn(6, 32), "activation": activation, "group": group}

    def reference(x, activation, group):
        return activation(x).unflatten(1, (-1, group)).amax(-1)

    def kernel(x, activation, group, planted):
        return reference(x, torch.relu if planted and group == 8 else activation, group)

    options = {"activation": [torch.relu, torch.abs], "group": [8]}
    found = tell_apart(kernel, "size", reference=reference, inputs=inputs, options=options, tier="standard")
    assert found["case"] == "size/ordinary/activation=abs,group=8"


@pytest.mark.parametrize("ignored", ["eps", "decay", "shift"])
def test_a_number_that_the_kernel_ignores_is_found(ignored):
    numbers = {"eps": 1e-6, "decay": 0.9, "shift": 0.0}

    def reference(x, eps, decay, shift):
        return (x.float() * decay * (x.float().square().mean() + eps).rsqrt() + shift).to(F16)

    def kernel(x, planted, **given):
        assert 0 < given["decay"] < 1
        return reference(x, **given | ({ignored: numbers[ignored]} if planted else {}))

    def inputs():
        return {"x": torch.randn(6, 32).to(F16)} | numbers

    found = tell_apart(kernel, "precision", reference=reference, inputs=inputs)
    assert found["case"].startswith(f"precision/{ignored}:")
    settings = {"reference": reference, "inputs": inputs, "tier": "smoke", "fixed": [ignored]}
    report = check(partial(kernel, planted=True), "precision", **settings)
    assert report
    assert not with_status(report, "unsupported")


def test_an_output_may_be_its_input():
    def inputs():
        return {"x": torch.randn(6, 32), "out": torch.zeros(6, 32)}

    def reference(x, out):
        out.copy_(2 * x.flip(0))

    def kernel(x, out, planted):
        for row, values in enumerate(x if planted else x.clone()):
            out[-1 - row] = 2 * values

    found = tell_apart(kernel, "memory", reference=reference, inputs=inputs, in_place={"out": "x"})
    assert (found["case"], found["cause"]["id"]) == ("memory/all:in-place/example", "overwrites-input")


def test_a_launch_that_is_wrong_only_now_and_then_is_a_race():
    launches = count(1)

    def kernel(x, gain):
        return scaled(x, gain) * (1 + (next(launches) % 20 == 0))

    assert check(kernel, "history/all:repeated/example").results[0]["cause"]["id"] == "race"


def test_a_kernel_that_is_always_wrong_is_not_tried_on_every_case():
    report = check(lambda x, gain: 2 * scaled(x, gain), "size", shrink=False)
    assert (report.exit_code, len(with_status(report, "fail"))) == (1, 8)
    assert "8 cases of its kind had failed already" in report.text


def test_a_waiver_hides_only_its_cases_and_goes_stale(tmp_path):
    waivers = tmp_path / "known.toml"
    waivers.write_text(
        'format = 1\n[[waiver]]\nreason = "Dense only."\ncases = ["memory/*"]\nsignature = "wrong-value"\n'
    )

    def inputs():
        return {"X": torch.randn(6, 32)}

    def run(kernel, *patterns):
        return check(
            lambda **given: kernel(given["X"]),
            *patterns,
            reference=lambda **given: 2 * given["X"],
            inputs=inputs,
            waivers=[waivers],
        )

    def dense(x):
        return 2 * x.as_strided(x.shape, (32, 1))

    report = run(dense)
    assert report
    assert "memory/all:slice+1/example" in [each["case"] for each in with_status(report, "waived")]
    assert run(lambda x: dense(x).clamp(max=100)).exit_code == 1
    assert with_status(run(lambda x: 2 * x), "unexpected-pass")
    assert run(lambda x: 2 * x, "memory/X:slice+1/example")
