"""Topics from text: cluster the TF-IDF vectors of SciPy's docstrings by cosine distance.

The clustering does not use the package names, yet the clusters mostly match the packages.
"""

from collections import Counter

import numpy as np
from scipy import linalg, ndimage, signal, special, stats
from sklearn.feature_extraction.text import TfidfVectorizer

import fastk

N_TOPICS = 8

package_by_docstring = {
    text: package.__name__
    for package in (linalg, ndimage, signal, special, stats)
    for name in package.__all__
    if (text := getattr(package, name).__doc__)
}
texts, packages = list(package_by_docstring), np.array(list(package_by_docstring.values()))

vectorizer = TfidfVectorizer(
    token_pattern=r"\b[a-z]{4,}\b", stop_words="english", min_df=3, max_df=0.3, sublinear_tf=True
)
X = vectorizer.fit_transform(texts)  # CSR; fastk does not densify it
words = vectorizer.get_feature_names_out()

model = fastk.KMeans(N_TOPICS, metric="cosine", n_init=5, random_state=0).fit(X)

print(f"{X.shape[0]} docstrings, {X.shape[1]} words")
for topic, center in enumerate(model.cluster_centers_):
    members = packages[model.labels_ == topic]
    [(package, count)] = Counter(members).most_common(1)
    keywords = " ".join(words[np.argsort(-center)[:6]])
    print(f"{count:3} of {len(members):3} from {package:13}  {keywords}")
