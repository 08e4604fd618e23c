"""Requests that cannot be met. The `cluster` fixture sees that none leaves anything behind."""

import subprocess
import sys

import pytest
import ray

import envfarm.ray
from envfarm import ConfigError, Unavailable, UsageError


def last_words(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    return (done.stdout + done.stderr).splitlines()[-1]


def test_envfarm_does_not_import_ray():
    assert last_words("import sys; from envfarm import *; print('ray' in sys.modules)") == "False"


def test_without_ray_the_import_says_what_to_install():
    code = "import sys; sys.modules['ray'] = None; import envfarm.ray"
    assert last_words(code).endswith("envfarm.ray needs Ray: pip install ray")


def test_launch_never_starts_ray_by_itself(cluster, monkeypatch):
    monkeypatch.setattr(ray, "is_initialized", lambda: False)
    with pytest.raises(UsageError, match="call ray.init"):
        envfarm.ray.launch()


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ({"num_farms": 0}, UsageError, "num_farms must be at least 1, not 0"),
        ({"cpus_per_farm": 0.5}, TypeError, "cpus_per_farm must be a whole number, not 0.5"),
        ({"capacity": 0}, UsageError, "capacity must be at least 1"),
        ({"min_farms": 2}, UsageError, "min_farms is 2, which is more than num_farms, 1"),
        ({"timeout": float("nan")}, UsageError, "not nan"),
        ({"env": [lambda: None]}, TypeError, "leave it out and give them to FarmVectorEnv"),
        ({"settings": "--insecure"}, TypeError, "settings must be a mapping"),
        ({"settings": {"Key-File": "a.key"}}, ConfigError, "'Key-File': every launch has a fresh"),
        ({"settings": {"preload": {"a"}}}, ConfigError, "only what JSON can"),
        ({"actor_options": {"lifetime": "detached"}}, UsageError, "cannot have 'lifetime'"),
        ({"actor_options": {"num_gpu": 1}}, ValueError, "num_gpu"),
        ({"env": "CartPool-v1"}, ConfigError, r"(?s)start on 192\.0\.2\.\d: .*CartPool.*CartPole"),
        ({"settings": {"step_timout": 5}}, ConfigError, 'settings: unknown key "step_timout"; did'),
    ],
)
def test_a_wrong_argument_is_named(cluster, arguments, kind, message):
    with pytest.raises(kind, match=message):
        envfarm.ray.launch(**arguments)


def test_a_node_without_envfarm_is_reported_and_not_waited_for(cluster, tmp_path):
    (tmp_path / "envfarm.py").write_text("raise ImportError('envfarm is not installed here')")
    runtime_env = {"env_vars": {"PYTHONPATH": str(tmp_path)}}
    with pytest.raises(ConfigError, match="envfarm is not installed here"):
        envfarm.ray.launch(actor_options={"runtime_env": runtime_env}, timeout=None)


def test_a_request_that_does_not_fit_says_what_was_asked_and_what_is_free(cluster):
    with pytest.raises(Unavailable) as caught:
        envfarm.ray.launch(
            num_farms=2, cpus_per_farm=3, timeout=0.2, actor_options={"resources": {"licence": 1}}
        )
    assert str(caught.value).splitlines() == [
        "0 of the 2 farms needed were up after 0.2 s:",
        "  2 waiting for Ray to start an actor",
        "Each farm asks for 3 CPU; the cluster has 4 free of 4, and its largest node has 2.",
        "Each farm asks for 1 licence; the cluster has 0 free of 0, and its largest node has 0.",
        "On a cluster that grows, raise timeout or lower min_farms.",
    ]


def test_farms_that_came_up_are_stopped_when_the_rest_do_not_fit(cluster):
    with pytest.raises(Unavailable, match="of the 3 farms needed"):
        envfarm.ray.launch("cartpole", num_farms=3, cpus_per_farm=2, timeout=2)
