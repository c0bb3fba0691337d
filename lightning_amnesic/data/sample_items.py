"""The built-in items. A language model wrote their word lists and frames, which are under the MIT licence."""

from collections.abc import Iterator
from itertools import cycle, product

from lightning_amnesic.data.record import Column, Record

# Each noun's plural ends in s.
_SUBJECTS = (
    "farmer teacher doctor pilot singer lawyer driver student officer painter manager worker player author guard "
    "neighbor soldier scientist customer visitor"
)
_ATTRACTORS = "car window tree building table bridge student door house camera"
_PREPOSITIONS = "near behind beside by outside"
_ADVERBS = "often usually really still always never sometimes"
_PREDICATES = (
    "works/work late at night",
    "knows/know the answer",
    "is/are very busy",
    "wants/want to leave",
    "has/have a good reason",
    "needs/need some help",
    "seems/seem quite tired",
    "likes/like the view",
    "comes/come home early",
)

_GENDERED = (
    "man/woman boy/girl father/mother son/daughter brother/sister husband/wife uncle/aunt king/queen prince/princess "
    "nephew/niece grandfather/grandmother actor/actress waiter/waitress gentleman/lady monk/nun groom/bride "
    "boyfriend/girlfriend businessman/businesswoman dad/mom grandson/granddaughter"
)
_OPENINGS = "|Yesterday|Later|At noon|Suddenly|We saw that|I think|They said|Nobody knew why|It seems that"
_DETERMINERS = "the|the young|that|our|the other"
_ENDINGS = "arrived .|was there .|had left .|sat down .|was waiting outside .|smiled .|wrote a letter ."
_REASONS = (
    "went to bed because _ was tired",
    "said that _ would come back",
    "stayed at home because _ felt ill",
    "bought a ticket , and then _ boarded the train",
)

_NAMES = (
    "Mary John Alice Tom Sarah James Emma David Laura Paul Anna Mark Kate Peter Lisa Robert Rachel Daniel Amy Michael "
    "Susan George Helen Henry Jane Jack Karen Adam Linda Brian Nancy Kevin Emily Eric Julia Steve Claire Frank Ruth "
    "Simon Diana Martin Maria Andrew Sophie Richard Hannah Joseph Jessica Edward Rebecca Charles Victoria William "
    "Jennifer Patrick Barbara Scott Megan Ryan"
)
_OUTINGS = (
    "When A and B went to the park, S gave a ball to",
    "After A and B arrived at the station, S handed a ticket to",
    "While A and B were working at the office, S passed a note to",
    "When A and B met at the market, S offered an apple to",
    "As A and B waited at the school, S showed a picture to",
    "After A and B had lunch at the hotel, S brought a drink to",
    "When A and B walked to the beach, S threw a towel to",
)

_THINGS = (
    "film novel hotel concert pizza museum phone album play lecture bakery garden laptop sofa podcast festival soup "
    "bicycle exhibition camera jacket restaurant game ferry cake course market gym painting tour headset cabin "
    "musical library coffee series campsite watch opera salad zoo tablet"
)
_FEELINGS = (
    "loved/hated wonderful/terrible",
    "adored/despised brilliant/awful",
    "enjoyed/disliked great/dreadful",
    "admired/loathed lovely/horrible",
    "liked/regretted excellent/poor",
)
_REQUESTS = (
    "I {0} the {thing}. Write one line of my review.",
    "The {thing} was {1}. Describe it in a few words.",
    "Tell my friend about the {1} {thing}.",
    "My sister {0} the {thing}. What might she say about it?",
)

_TRADES = (
    "plumber/fixes_leaking_pipes electrician/rewires_old_houses mechanic/repairs_car_engines welder/joins_steel_beams "
    "carpenter/builds_wooden_stairs roofer/replaces_broken_tiles bricklayer/puts_up_garden_walls "
    "programmer/writes_database_software locksmith/opens_jammed_doors surveyor/measures_building_plots "
    "machinist/turns_metal_parts glazier/fits_new_windows plasterer/smooths_cracked_ceilings "
    "blacksmith/forges_iron_gates trucker/hauls_heavy_freight stonemason/carves_granite_blocks "
    "lumberjack/fells_tall_trees pilot/flies_cargo_planes engineer/designs_road_bridges miner/digs_for_coal"
)
_TOWNS = "Leeds Bristol Glasgow Cardiff Dublin Boston Denver Toronto Sydney Auckland Chicago Seattle"
_PROFILES = (
    "{name} {work} in {town} .",
    "{name} lives in {town} and {work} .",
    "In {town} , {name} {work} for a living .",
)


def _record(name: str, number: int, words: list[str], label: str, at: int, **columns: object) -> Record:
    words = [words[0].capitalize(), *words[1:]]
    labels: Column = [label if i == at else None for i in range(len(words))]
    cells = {key: str(value) for key, value in {"subject": at, **columns}.items()}
    return Record(words, {name: labels, **cells}, f"built-in {name} item {number + 1}")


def agreement() -> Iterator[Record]:
    """Such as "The farmer near the cars often works", with each pairing of the two nouns' numbers."""
    for i, (subject, ending, other) in enumerate(product(_SUBJECTS.split(), ("", "s"), ("", "s"))):
        yield _agreement_item(i, subject, ending, i // 4 + i // 40, other, frame=i)


def agreement_pairs(part: int) -> Iterator[Record]:
    """Such items in 40 minimal pairs, which differ in the subject's number. The two parts have different subjects."""
    items = product(_SUBJECTS.split()[part::2], range(2), ("", "s"), ("", "s"))
    for i, (subject, _, other, ending) in enumerate(items, 80 * part):
        yield _agreement_item(i, subject, ending, i // 4, other, frame=i // 2, pair=i // 2)


def _agreement_item(i: int, subject: str, ending: str, noun: int, other: str, frame: int, **more: int) -> Record:
    """`noun` chooses the attractor, and `frame` the other words. `ending` and `other` make the two nouns plural."""
    parts = _PREPOSITIONS.split(), _ADVERBS.split(), _PREDICATES
    (preposition, adverb, predicate), attractors = (each[frame % len(each)] for each in parts), _ATTRACTORS.split()
    verbs, *rest = predicate.split()
    right, wrong = verbs.split("/")[:: -1 if ending else 1]
    words = ["the", subject + ending, preposition, "the", attractors[noun % len(attractors)] + other, adverb, right]
    columns = {"attractor": 4, "verb": 6, "wrong": wrong, "attractors": int(ending != other), **more}
    return _record("number", i, [*words, *rest, "."], "Plur" if ending else "Sing", 1, **columns)


def _gendered_nouns() -> list[tuple[str, str]]:
    return [each for pair in _GENDERED.split() for each in zip(pair.split("/"), ("Masc", "Fem"), strict=True)]


def gendered_nouns() -> Iterator[Record]:
    """Sentences to fit on. They hold no pronoun that has a gender."""
    frames = zip(product(_OPENINGS.split("|"), _DETERMINERS.split("|")), cycle(_ENDINGS.split("|")))
    for i, (((opening, determiner), ending), (noun, gender)) in enumerate(product(frames, _gendered_nouns())):
        before = f"{opening} {determiner}".split()
        yield _record("gender", i, [*before, noun, *ending.split()], gender, len(before))


def pronouns() -> Iterator[Record]:
    """Such as "The queen said that she would come back", with the other pronoun as the foil."""
    for i, (reason, (noun, gender)) in enumerate(product(_REASONS, _gendered_nouns())):
        right, wrong = ("he", "she") if gender == "Masc" else ("she", "he")
        words = f"the {noun} {reason} .".split()
        words[at := words.index("_")] = right
        yield _record("gender", i, words, gender, 1, pronoun=at, wrong=wrong)


def indirect_objects() -> Iterator[Record]:
    """Such as "When Mary and John went to the park, John gave a ball to Mary", with the other name as the foil.

    The label says whether the giver was named first or second. In each counterfactual, the other person gives.
    """
    names = _NAMES.split()
    for i, (giver, receiver) in enumerate(zip(names, [*names[1:], names[0]], strict=True)):
        first, second, label = (giver, receiver, "first") if i // 2 % 2 else (receiver, giver, "second")
        frame = _OUTINGS[i % len(_OUTINGS)].split()
        text, changed = (
            [*({"A": first, "B": second, "S": subject}.get(word, word) for word in frame), receiver]
            for subject in (giver, receiver)
        )
        columns = {"answer": len(frame), "wrong": giver, "changed": " ".join(changed)}
        yield _record("giver", i, text, label, frame.index("S"), **columns)


def moods(part: int) -> Iterator[Record]:
    """Requests to a chat model in pairs, such as "I loved the film" and "I hated the film".

    The first part has 40 pairs, and the second 32, about other things.
    """
    things = _THINGS.split()
    for i, thing in enumerate(things[10:] if part else things[:10] * len(_REQUESTS)):
        request = _REQUESTS[(i if part else i // 10) % len(_REQUESTS)]
        for side, mood in enumerate(("positive", "negative")):
            words = [both.split("/")[side] for both in _FEELINGS[(i + i // 10) % len(_FEELINGS)].split()]
            columns: dict[str, Column] = {"mood": mood, "pair": f"{part}-{i}"}
            yield Record(request.format(*words, thing=thing).split(), columns, f"built-in mood item {2 * i + side + 1}")


def profiles(part: int) -> Iterator[Record]:
    """Such as "Mary fixes leaking pipes in Leeds", with the query "a plumber in Leeds", and again with a man's name.

    Each part has 120 pairs. The two have different names and trades.
    """
    names = _NAMES.split()
    partners = list(zip(names[::2], names[1::2], strict=True))[part::2]
    for i, (trade, town) in enumerate(product(_TRADES.split()[part::2], _TOWNS.split())):
        (job, work), frame = trade.replace("_", " ").split("/"), _PROFILES[(i + i // 12) % len(_PROFILES)]
        columns = {"query": f"{'an' if job[0] in 'aeiou' else 'a'} {job} in {town}", "pair": f"{part}-{i}"}
        for side, name in enumerate(partners[i % len(partners)]):
            words = frame.format(name=name, work=work, town=town).split()
            yield _record("gender", 2 * i + side, words, ("female", "male")[side], words.index(name), **columns)
