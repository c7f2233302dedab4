"""The paper's experiments, behind `crgnn reproduce`. Nothing else imports this package."""
