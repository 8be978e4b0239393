"""NumPyro's NUTS on a hierarchical model."""

import json
import time

import jax
import numpy as np
import numpyro
from numpyro import distributions
from numpyro.infer import MCMC, NUTS


def model(seen):
    centre = numpyro.sample("centre", distributions.Normal(0, 5))
    spread = numpyro.sample("spread", distributions.HalfCauchy(5))
    with numpyro.plate("groups", len(seen)):
        effect = numpyro.sample("effect", distributions.Normal(centre, spread))
        numpyro.sample("seen", distributions.Normal(effect, 3), obs=seen)


began = time.perf_counter()
sampler = MCMC(NUTS(model), num_warmup=200, num_samples=200, progress_bar=False)
sampler.run(jax.random.key(0), np.linspace(-10, 20, 8))
answer = sampler.get_samples()["centre"].mean().item()
print(json.dumps({"answer": answer, "last": time.perf_counter() - began}))
