import os

os.environ["MUJOCO_GL"] = "disable"  # Brax imports MuJoCo, which would look for a display library
