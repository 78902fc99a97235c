from rung.targets.tags import Tags

__all__ = ["Tags"]
