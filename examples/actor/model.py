"""A hand-written actor. Its weights alone show none of the clip, the skip, the gelu or the final scale.

Run this file to save two checkpoints of it, `actor.pth` and `later.pth`, in the current folder.
"""

import torch
from torch import nn


class Actor(nn.Module):
    def __init__(self, observations: int, actions: int, width: int = 64, max_action: float = 2.0) -> None:
        super().__init__()
        self.embed = nn.Linear(observations, width)
        self.norm = nn.LayerNorm(width)
        self.hidden = nn.Linear(width, width)
        self.head = nn.Linear(width, actions)
        self.max_action = max_action

    def forward(self, obs: torch.Tensor) -> torch.Tensor:
        x = self.embed(obs.clamp(-10, 10))
        x = x + nn.functional.gelu(self.hidden(self.norm(x)))
        return self.max_action * torch.tanh(self.head(x))


if __name__ == "__main__":
    torch.manual_seed(0)
    actor = Actor(33, 4)
    optimizer = torch.optim.SGD(actor.parameters(), lr=0.1)
    for name in ("actor.pth", "later.pth"):
        for _ in range(50):  # it learns to push against the first four observations
            obs = torch.randn(64, 33)
            optimizer.zero_grad()
            nn.functional.mse_loss(actor(obs), -obs[:, :4].clamp(-2, 2)).backward()
            optimizer.step()
        torch.save(actor.state_dict(), name)
