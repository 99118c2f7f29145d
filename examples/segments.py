"""From a raw table to named, stable segments. Needs pandas and matplotlib; writes segments.png."""

import numpy as np
from matplotlib import pyplot
from sklearn.datasets import load_wine
from sklearn.preprocessing import scale

import fastk

table = load_wine(as_frame=True).data  # 178 wines, measured in 13 different units
table = table.rename(columns={"od280/od315_of_diluted_wines": "od280/od315"})
X = scale(table)
model = fastk.choose_k(X, random_state=0).model
print(fastk.compute_stability(X, model, random_state=0), end="\n\n")

# Name each segment after the column in which it differs most from the others.
profile = fastk.describe_clusters(table, model.labels_)
names = [
    f"{'high' if effects.max() > -effects.min() else 'low'} {features[0]}"
    for effects, features in zip(profile.effect_sizes, profile.top_features, strict=True)
]
segments = np.array(names)[model.labels_]
profile = fastk.describe_clusters(table, segments)
print(profile)

figure = pyplot.figure(figsize=(10, 7.5), layout="constrained")
top, bottom = (panel.subplots() for panel in figure.subfigures(2, height_ratios=(3, 2)))
fastk.plot_clusters(table, segments, ax=top)
profile.plot(bottom)
figure.savefig("segments.png")
