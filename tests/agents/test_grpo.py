"""GRPOTrainer itself, on a tiny random model whose completions are scripted."""

import itertools
import json
import math

import pytest
import torch
from datasets import Dataset
from envs.tool_users import Abacus
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast, Qwen3Config, Qwen3ForCausalLM
from trl import GRPOConfig, GRPOTrainer
from trl.chat_template_utils import qwen2_5_chat_template

import envfarm

pytestmark = [
    pytest.mark.agents,
    pytest.mark.timeout(300),
    pytest.mark.filterwarnings("ignore::FutureWarning:transformers"),
]

ROLLOUTS = 4


def byte_tokenizer():
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    core = Tokenizer(models.BPE({letter: place for place, letter in enumerate(alphabet)}, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=core, eos_token="<|im_end|>", pad_token="<|endoftext|>"
    )
    tokenizer.add_special_tokens({"additional_special_tokens": ["<|im_start|>"]})
    tokenizer.add_tokens(["<tool_call>", "</tool_call>"])
    tokenizer.chat_template = qwen2_5_chat_template
    return tokenizer


def tool_call(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


class Run:
    """Two steps of training. Each rollout makes the next of `calls`, and then ends."""

    def __init__(self, factory, calls, folder):
        self.shown, self.totals, self.rewards = [], [], []
        self._calls = itertools.cycle(calls)
        self._tokenizer = byte_tokenizer()
        torch.manual_seed(0)
        sizes = {"hidden_size": 8, "intermediate_size": 8, "head_dim": 8, "num_hidden_layers": 1}
        heads = {"num_attention_heads": 1, "num_key_value_heads": 1}
        self.model = Qwen3ForCausalLM(
            Qwen3Config(vocab_size=len(self._tokenizer), **sizes, **heads)
        )
        self.model.generate = self._generate
        rows = [{"prompt": [{"role": "user", "content": "Count."}], "target": n} for n in (3, 5)]
        config = GRPOConfig(
            folder,
            max_steps=2,
            num_generations=ROLLOUTS,
            per_device_train_batch_size=ROLLOUTS,
            max_completion_length=1000,
            logging_steps=1,
            use_cpu=True,
            bf16=False,
            report_to="none",
            save_strategy="no",
            disable_tqdm=True,
        )
        self.trainer = GRPOTrainer(
            self.model,
            [self.reads_the_envs],
            config,
            Dataset.from_list(rows),
            processing_class=self._tokenizer,
            environment_factory=factory,
        )

    def train(self):
        self.trainer.train()
        assert self.trainer.state.global_step == 2
        logs = self.trainer.state.log_history
        self.rewards = [log["rewards/Abacus/mean"] for log in logs if "reward" in log]
        return self

    def reads_the_envs(self, environments, **_):
        totals = [None if envfarm.trl.fault(env) else env.total for env in environments]
        self.totals.append(totals)
        return totals

    def _generate(self, input_ids, **_):
        prompts = self._tokenizer.batch_decode(input_ids)
        self.shown += prompts
        texts = ["Done." if "<tool_response>" in each else next(self._calls) for each in prompts]
        ends = [f"{text}<|im_end|>" for text in texts]
        padded = self._tokenizer(ends, padding=True, padding_side="right", return_tensors="pt")
        return torch.cat([input_ids, padded["input_ids"]], dim=1)


def test_the_trainer_gets_the_schemas_answers_and_rewards_of_the_local_class(tmp_path):
    calls = [
        tool_call("add", n=2) + tool_call("double") + tool_call("peek"),
        tool_call("add", n=-1),
        tool_call("square", n=3) + tool_call("close"),
        tool_call("add", n=1, sign="-") + tool_call("reset"),
    ]
    local = Run(Abacus, calls, tmp_path).train()
    with envfarm.trl.factory(Abacus) as factory:
        farmed = Run(factory, calls, tmp_path).train()

    assert farmed.shown == local.shown
    for text in '"enum": ["+", "-"]', "Double the total.", "It is 4.", "must not be negative":
        assert any(text in prompt for prompt in farmed.shown)
    assert farmed.totals == local.totals == [[4, 0, 0, -1]] * 2
    assert farmed.rewards == local.rewards
    assert sorted(farmed.rewards) == [-4.25, -2.75]
    assert all(map(torch.equal, farmed.model.parameters(), local.model.parameters()))


@pytest.mark.parametrize("tool", ["crash", "crash_later"])
def test_a_lost_worker_stops_the_trainer_before_it_learns_from_it(tmp_path, tool):
    with envfarm.trl.factory(Abacus) as factory:
        run = Run(factory, [tool_call(tool, mark=str(tmp_path / "once"))], tmp_path)
        with pytest.raises(envfarm.trl.RolloutLost, match="code 3"):
            run.train()
    assert run.trainer.state.global_step == 0


def test_a_replayed_worker_is_not_noticed(tmp_path):
    calls = [tool_call("add", n=2) + tool_call("crash", mark=str(tmp_path / "once"))]
    with envfarm.trl.factory(Abacus, on_fault="replay") as factory:
        run = Run(factory, calls, tmp_path).train()
    assert (tmp_path / "once").exists()
    assert run.totals == [[2] * ROLLOUTS] * 2
    assert not any("'error'" in prompt for prompt in run.shown)


def test_a_skipped_rollout_is_left_out_of_the_rewards(tmp_path):
    calls = [tool_call("add", n=2) + tool_call("crash", mark=str(tmp_path / "once"))]
    with envfarm.trl.factory(Abacus, on_lost="skip") as factory:
        run = Run(factory, calls, tmp_path).train()
    assert run.totals == [[None, 2, 2, 2], [2] * ROLLOUTS]
    assert sorted(run.rewards) == [-3, -1]
    assert all(math.isfinite(each.sum().item()) for each in run.model.parameters())
