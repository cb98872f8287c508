"""Reports: one offline HTML file for a run, or for a comparison. They hold no script and fetch nothing."""

from relevo.sim.report.comparison import write_comparison_report
from relevo.sim.report.program import write_exploration_report, write_program_report
from relevo.sim.report.run import write_real_report, write_run_report
from relevo.sim.report.stored import write_store_report

__all__ = [
    "write_comparison_report",
    "write_exploration_report",
    "write_program_report",
    "write_real_report",
    "write_run_report",
    "write_store_report",
]
