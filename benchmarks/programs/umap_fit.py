"""umap-learn on just enough points for it to use its approximate search for neighbours."""

import json

import numpy as np
import umap

points = np.random.default_rng(0).normal(size=(4200, 16)).astype("float32")
embedded = umap.UMAP(random_state=0, n_epochs=20).fit_transform(points)
print(json.dumps({"answer": float(embedded.sum())}))
