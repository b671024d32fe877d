"""English stop words, which would be meaningless in an explanation.

Negations, question words and the words that address a reader are left off on purpose.
"""

STOP_WORDS = frozenset(
    """
    a an the and or as if so than then that that's there there's also just
    of to in on at by for from with into onto about up out off over per via
    am is are was were be been being has have had having do does did will would
    i i'm i've i'd i'll me my we we're we've us our he him his she her it it's its
    they they're them their ll re ve
    b c d e f g h j k l m n o p q r s t u v w x y z
    """.split()  # noqa: SIM905
)
