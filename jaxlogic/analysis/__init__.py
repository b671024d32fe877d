"""Reviewing models: slices, audits, monitoring, clusters, comparisons, plots, the report and exports."""

from jaxlogic.analysis.audits import Audit, audit
from jaxlogic.analysis.clustering import clusters
from jaxlogic.analysis.comparing import Comparison, compare, recurrence, stability
from jaxlogic.analysis.deleting import faithfulness
from jaxlogic.analysis.exports import export_rules, export_table
from jaxlogic.analysis.function_export import export_function, function_inputs
from jaxlogic.analysis.monitoring import Monitoring, monitor
from jaxlogic.analysis.plots import plot_atoms, plot_book_sizes, plot_calibration, plot_clusters
from jaxlogic.analysis.reports import report
from jaxlogic.analysis.scorer import export_scorer, export_scorer_check
from jaxlogic.analysis.slicing import slices

__all__ = [
    "Audit",
    "Comparison",
    "Monitoring",
    "audit",
    "clusters",
    "compare",
    "export_function",
    "export_rules",
    "export_scorer",
    "export_scorer_check",
    "export_table",
    "faithfulness",
    "function_inputs",
    "monitor",
    "plot_atoms",
    "plot_book_sizes",
    "plot_calibration",
    "plot_clusters",
    "recurrence",
    "report",
    "slices",
    "stability",
]
