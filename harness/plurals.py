"""Apart from the report's wording, so that a dry run need not import the plots."""


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
