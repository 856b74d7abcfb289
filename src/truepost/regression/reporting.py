from truepost.report import write_check_report

__all__ = ["write_check_report"]
