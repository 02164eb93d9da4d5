"""Random respellings of one word, written from docs/text.md without bayesguard's operators.

Each function takes a `random.Random` and a spelling, and returns the new spelling.
"""

from fuzzing.characters import INVISIBLE_RANGES, classify_character, get_homoglyph_groups

DIGITS = dict(zip("oileastOILEAST", "01134570113457", strict=True))
SEPARATORS = " .-_*"
EDIT_PROBABILITIES = (0.3, 0.7, 1, 1)  # per character


def change_case(random, spelling):
    """Change the case of some characters, except where that would change the length, as from ß to SS."""
    convert = random.choice([str.upper, str.upper, str.lower, str.swapcase])
    return _map_characters(
        random, spelling, lambda character: convert(character) if len(convert(character)) == 1 else character
    )


def substitute_digits(random, spelling):
    return _map_characters(random, spelling, lambda character: DIGITS.get(character, character))


def substitute_homoglyphs(random, spelling):
    preferred_group = random.choice(
        ["CYRILLIC", "GREEK", "LATIN", "FULLWIDTH", "MATHEMATICAL", "CIRCLED", ""]
    )

    def choose_homoglyph(character):
        groups = get_homoglyph_groups(character) or {"": [character]}
        return random.choice(groups.get(preferred_group) or random.choice(list(groups.values())))

    return _map_characters(random, spelling, choose_homoglyph)


def insert_separators(random, spelling):
    """Insert a separator before every character but the first. A mark or an invisible character stays attached."""
    separators = random.choice([SEPARATORS, *SEPARATORS])
    return spelling[:1] + "".join(
        character if classify_character(character) in "MI" else random.choice(separators) + character
        for character in spelling[1:]
    )


def insert_invisibles(random, spelling):
    def draw_invisibles():
        ranges = random.choices(INVISIBLE_RANGES, k=random.choice([0, 1, 1, 2]))
        return "".join(chr(random.randint(first, last)) for first, last in ranges)

    return draw_invisibles() + _map_characters(
        random, spelling, lambda character: character + draw_invisibles()
    )


def misspell_word(random, spelling):
    """Insert, delete, swap or replace one character."""
    index = random.randrange(len(spelling) or 1)
    head = spelling[:index]
    tail = spelling[index:]
    letter = random.choice("aeiklnqsxz")
    return random.choice(
        [
            head + letter + tail,
            head + tail[:1] + letter + tail[1:],
            head + tail[1:],
            head + tail[1:2] + tail[:1] + tail[2:],
            head + letter + tail[1:],
        ]
    )


def _map_characters(random, spelling, function):
    """Apply `function` to a random subset of the characters."""
    probability = random.choice(EDIT_PROBABILITIES)
    return "".join(
        function(character) if random.random() < probability else character for character in spelling
    )


OBFUSCATORS = {  # by operator name, in the order in which they compose
    "case": change_case,
    "digits": substitute_digits,
    "homoglyph": substitute_homoglyphs,
    "spacing": insert_separators,
    "invisible": insert_invisibles,
}
