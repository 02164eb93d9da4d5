from bayesguard.cli import run

raise SystemExit(run())
