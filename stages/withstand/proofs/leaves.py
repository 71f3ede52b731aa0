"""Nodes with no unstable ReLU left, on which the network is linear. Solving them makes the search complete.

The solver only suggests a point and multipliers. The referee checks the one, and the usual bound the other.
"""

import numpy as np
import torch
from torch import Tensor

from withstand.proofs.chain import Chain
from withstand.proofs.nodes import Nodes
from withstand.proofs.relaxation import chord
from withstand.threat import Ball

_PENALTY = 1e4  # for leaving the node, so that an empty one still has a solution and multipliers


def solve_leaves(chain: Chain, box: Ball, nodes: Nodes, goal: Tensor, split: Tensor) -> Tensor:
    """Each node's minimiser of `goal`; its best pulls go into `nodes.dual`.

    `split`, `[nodes, neurons]`, marks the ReLUs that are not stable over the whole box.
    """
    from scipy.optimize import linprog  # slow to load, and most searches reach no leaf

    points, features = box.centre.clone(), box.centre.shape[1]
    slopes = chord(nodes.lower, nodes.upper, chain.leak)[0]
    sides = (nodes.lower >= 0).double() - (nodes.upper <= 0).double()
    for node in range(len(nodes)):
        # The values at 0 and at each unit vector give every affine map.
        x = torch.eye(features + 1, dtype=goal.dtype, device=goal.device)[:, 1:]
        columns = []
        for block, span in zip(chain.blocks, chain.spans, strict=False):
            z = block.forward(x)
            columns.append((z * sides[node, span])[:, split[node, span]])
            x = z * slopes[node, span]
        values = torch.cat([x @ goal[node, :, None], *columns], 1).cpu().numpy()
        cost, rows = (values[1:] - values[0])[:, 0], (values[1:] - values[0]).T[1:]
        if not np.isfinite(values).all():
            continue
        answer = linprog(
            [*cost, _PENALTY * max(1, np.abs(cost).max())],
            -np.pad(rows, [(0, 0), (0, 1)], constant_values=1),
            values[0, 1:],
            bounds=[*zip(box.lower[node].tolist(), box.upper[node].tolist(), strict=True), (0, None)],
        )
        if answer.success:
            points[node], nodes.dual[node] = goal.new_tensor(answer.x[:-1]), 0
            nodes.dual[node, split[node]] = -goal.new_tensor(answer.ineqlin.marginals)
    return points
