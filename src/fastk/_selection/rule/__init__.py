"""The decision rule of `choose_k`. Every constant here affects results unless it says otherwise."""
