"""Reports: one offline HTML file for a run, a comparison or an exploration. They hold no script and fetch nothing."""

from relevo.sim.report.comparison import write_comparison_report
from relevo.sim.report.exploration import ExplorationPage, write_replay_report
from relevo.sim.report.run import write_run_report, write_store_report

__all__ = [
    "ExplorationPage",
    "write_comparison_report",
    "write_replay_report",
    "write_run_report",
    "write_store_report",
]
