from pathlib import Path

import gymnasium as gym
import mujoco
import numpy as np


class Rover(gym.Env):
    """A box on a rail, which is to drive to the middle."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}
    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,), np.float64)
    action_space = gym.spaces.Box(-1, 1, (1,), np.float64)

    def __init__(self, render_mode=None):
        self.render_mode = render_mode
        self.model = mujoco.MjModel.from_xml_path(str(Path(__file__).parent / "assets/rover.xml"))
        self.data = mujoco.MjData(self.model)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        mujoco.mj_resetData(self.model, self.data)
        self.data.qpos[0] = self.np_random.uniform(0.5, 1)
        return self.data.qpos.copy(), {"mass": float(self.model.body("rover").mass[0])}

    def step(self, action):
        from rover.rewards import reward

        self.data.ctrl[:] = action
        mujoco.mj_step(self.model, self.data, nstep=10)
        return self.data.qpos.copy(), reward(self.data.qpos[0]), False, False, {}

    def render(self):
        """MuJoCo's own renderer would need OpenGL."""
        frame = np.zeros((32, 64, 3), np.uint8)
        frame[:, int(np.clip(32 + 24 * self.data.qpos[0], 0, 63))] = 255
        return frame
