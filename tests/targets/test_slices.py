from exporter.cli.main import main
from tests.support import Model, case
from tests.targets.agents import slices


def test_the_rllib_target_says_where_each_action_is(tmp_path, capsys):
    checkpoint, _, _ = case("rllib-old-ppo-box-unsquash")
    assert main(["--checkpoint", str(checkpoint), "--target", "rllib", "--output", f"{tmp_path}/m.onnx"]) == 0
    model = Model(tmp_path / "m.onnx")
    half = model.outputs["output"][1] // 2
    assert slices(model, "output") == [("action", 0, half), ("action", half, 2 * half)]
    assert f"output[0:{half}] is action: raw means of Box" in capsys.readouterr().out


def test_the_rllib_target_covers_every_part_of_a_dict_action(export):
    model = export(case("rllib-old-dict-spaces")[0], target="rllib")
    assert [(name, stop - start) for name, start, stop in slices(model, "output")] == [
        ("buttons[0]", 2),
        ("buttons[1]", 3),
        ("gear", 3),
        ("thrust", 3),
        ("thrust", 3),
    ]
    assert slices(model, "output")[-1][2] == model.outputs["output"][1]


def test_an_output_of_one_action_has_no_slices(export):
    assert slices(export(case("rllib-old-ppo-algo")[0], target="rllib"), "output") == []
