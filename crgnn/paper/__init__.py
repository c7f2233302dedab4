"""The paper's experiments, behind `crgnn reproduce`. The core does not import this package."""
