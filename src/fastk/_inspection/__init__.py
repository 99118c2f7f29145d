"""Tools that explain a clustering: profiles, plots, stability and label alignment."""
