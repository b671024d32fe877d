"""A user's own code, as the stored models and pickles of release 0.1.0 ask for it by name."""

import jax
import numpy as np
from flax import nnx

from jaxlogic import Connective, CustomAtom, CustomBackbone


class Dense(nnx.Module):
    def __init__(self, rngs):
        self.layer = nnx.Linear(2, 8, rngs=rngs)

    def __call__(self, values, key):
        return jax.nn.tanh(self.layer(values))


def age_and_member(frame):
    return np.stack([frame.age / 20 - 2.5, frame.member], axis=1).astype(np.float32)


def spends_much(frame):
    return (frame.spend.astype(float) > 20 * frame.age).to_numpy()


def brief(rule):
    return 0.01 * rule.length


BACKBONE = CustomBackbone("dense", Dense, age_and_member)
ATOM = CustomAtom("spends much for the age", spends_much, ["spend", "age"])
XOR = Connective("XOR", np.logical_xor)
CODE = [BACKBONE, ATOM, XOR, brief]
