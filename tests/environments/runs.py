"""A run of rsl_rl in Isaac Lab's layout, with Python's tags in its env.yaml as `dump_yaml` leaves them."""

import torch
import yaml

MDP = "isaaclab.envs.mdp"
JOINTS = ["l_hip", "r_hip", "l_knee", "r_knee"]
WIDTH = 18


def joints(names=None, preserve_order=False):
    chosen = {
        "name": "robot",
        "joint_names": names,
        "joint_ids": slice(None),
        "preserve_order": preserve_order,
    }
    return {"asset_cfg": chosen}


def term(function, module=f"{MDP}.observations", **settings):
    usual = {"params": {}, "modifiers": None, "noise": None, "clip": None, "scale": None, "history_length": 0}
    return {"func": f"{module}:{function}", **usual, "flatten_history_dim": True, **settings}


def action(kind="JointPositionAction", **settings):
    usual = {"asset_name": "robot", "clip": None, "joint_names": [".*"], "scale": 0.25, "offset": 0.0}
    named = {"class_type": f"{MDP}.actions.joint_actions:{kind}"}
    return {**named, **usual, "preserve_order": False, "use_default_offset": True, **settings}


def env():
    hips = {"joint_names_expr": [".*_hip"], "stiffness": {"l_.*": 20.0, "r_.*": 21.0}, "damping": 0.5}
    knees = {"joint_names_expr": [".*_knee"], "stiffness": 40, "damping": 1.5}
    robot = {
        "init_state": {
            "pos": (0.0, 0.0, 0.4),
            "joint_pos": {"l_hip": 0.1, ".*_knee": -0.8},
            "joint_vel": {".*": 0.0},
        },
        "actuators": {"hips": hips, "knees": knees},
    }
    policy = {
        "concatenate_terms": True,
        "history_length": None,
        "base_lin_vel": None,
        "base_ang_vel": term("base_ang_vel", scale=(0.2, 0.2, 0.4), clip=(-5.0, 5.0)),
        "velocity_commands": term("generated_commands", params={"command_name": "base_velocity"}),
        "joint_pos": term("joint_pos_rel", params=joints()),
        "joint_vel": term("joint_vel_rel", scale=0.05),
        "actions": term("last_action"),
    }
    return {
        "sim": {"dt": 0.005},
        "decimation": 4,
        "scene": {"num_envs": 64, "robot": robot},
        "observations": {"policy": policy, "critic": {"height": term("base_pos_z")}},
        "actions": {"joint_pos": action(clip={".*_knee": (-2.0, 0.0)})},
        "commands": {
            "base_velocity": {"class_type": f"{MDP}.commands.velocity_command:UniformVelocityCommand"}
        },
    }


def descriptors(order=JOINTS):
    """The gains are those of explicit actuators, of which the simulator knows nothing."""
    pose = [{"l_hip": 0.10000000149011612, "r_hip": 0.0}.get(name, -0.800000011920929) for name in order]

    def observed(name, width, scale=None, clip=None, **more):
        overloads = {"clip": clip, "flatten_history_dim": True, "history_length": 0, "scale": scale}
        return {
            "name": name,
            "full_path": f"{MDP}.observations.{name}",
            "shape": [width],
            "overloads": overloads,
            **more,
        }

    acted = {
        "name": "joint_position_action",
        "full_path": f"{MDP}.actions.joint_actions.JointPositionAction",
        "action_type": "JointAction",
        "joint_names": order,
        "shape": [4],
        "scale": 0.25,
        "offset": pose,
        "clip": [[-2.0, 0.0] if "knee" in name else [float("-inf"), float("inf")] for name in order],
    }
    robot = {"joint_names": order, "default_joint_pos": pose}
    policy = [
        observed(
            "base_ang_vel", 3, [0.20000000298023224, 0.20000000298023224, 0.4000000059604645], [-5.0, 5.0]
        ),
        observed("generated_commands", 3),
        observed("joint_pos_rel", 4, joint_names=order, joint_pos_offsets=pose),
        observed("joint_vel_rel", 4, 0.05000000074505806, joint_names=order, joint_vel_offsets=[0.0] * 4),
        observed("last_action", 4),
    ]
    return {
        "actions": [acted],
        "articulations": {
            "robot": robot | {"default_joint_stiffness": [0.0] * 4, "default_joint_damping": [0.0] * 4}
        },
        "observations": {"policy": policy},
        "scene": {"decimation": 4, "dt": 0.02, "physics_dt": 0.005},
    }


def write(run, config=None, described=None, width=WIDTH, actions=4, agent=None, seed=0):
    torch.manual_seed(seed)
    actor = torch.nn.Sequential(torch.nn.Linear(width, 16), torch.nn.ELU(), torch.nn.Linear(16, actions))
    weights = {"std": torch.ones(actions), **actor.state_dict(prefix="actor.")}
    files = {
        "params/agent.yaml": {"policy": {"activation": "elu", "actor_hidden_dims": [16]}, **(agent or {})},
        "params/env.yaml": config,
        "io_descriptors/IO_descriptors.yaml": described,
    }
    for name, content in files.items():
        if content:
            (run / name).parent.mkdir(parents=True, exist_ok=True)
            (run / name).write_text(yaml.dump(content, sort_keys=False))
    torch.save({"model_state_dict": weights, "iter": 100, "infos": None}, run / "model_100.pt")
    return run
