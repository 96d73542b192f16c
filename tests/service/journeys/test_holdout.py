import json


def test_the_holdout_is_in_the_api_the_command_and_prometheus(server, name):
    server.create(name, holdout_share=0.5)
    server.post(f"{name}/conclude", arm="b")
    decisions = server.post_batch(f"{name}/choose", [{"unit_id": unit} for unit in range(400)])
    served = [each for each in decisions if each["reason"] == "concluded"]
    server.post_batch(
        f"{name}/reward", [{"decision_id": each["decision_id"]} for each in served[::2]]
    )

    report = server.get(f"{name}/holdout")
    assert report["units"] == {"holdout": 400 - len(served), "served": len(served)}
    assert json.loads(server.run_command("holdout", name, "--json").stdout) == report
    text = server.run_command("holdout", name).stdout
    assert "better than the holdout" in text and "conversion by week" in text
    effect = server.get_samples("pullarm_holdout_effect", experiment=name, bound="estimate")
    assert effect == [report["comparisons"][0]["effect"]]
