"""What each task and position means, worked out with a plain hook on plain transformers, one input at a time."""

from dataclasses import dataclass

import torch

from lightning_amnesic.models.tokenising.windows import spans

CLASSES = ["Plur", "Sing"]


@dataclass
class Plain:
    """`edit(vectors [n, width], label)` is applied at `site`."""

    model: object
    tokenizer: object
    settings: dict
    site: object
    edit: object

    def __post_init__(self):
        config = self.model.config
        self.causal = config.model_type == "gpt2"
        self.before = [self.tokenizer.bos_token_id if self.causal else self.tokenizer.cls_token_id]
        self.after = [] if self.causal else [self.tokenizer.sep_token_id]
        self.room = config.max_position_embeddings - 1 - len(self.after)
        self.edit_at, self.score_at = self.settings["edit_at"], self.settings["score_at"]

    def logits(self, ids, edited):
        """`edited` maps each position to the label that its edit is given."""

        def change(states):
            states = states.clone()
            for place, label in edited.items():
                if states.ndim == 2:
                    return self.edit(states, label)
                states[:, place] = self.edit(states[:, place], label)
            return states

        blocks = self.model.transformer.h if self.causal else self.model.bert.encoder.layer
        if self.site == "head":
            last = getattr(self.model, "classifier", None) or self.model.get_output_embeddings()
            hook = last.register_forward_pre_hook(lambda _, args: change(args[0]))
        elif self.site == 0:
            hook = blocks[0].register_forward_pre_hook(lambda _, args: (change(args[0]), *args[1:]))
        else:
            hook = blocks[self.site - 1].register_forward_hook(lambda _, args, out: change(out))
        with hook, torch.no_grad():
            return self.model(torch.tensor([[*self.before, *ids, *self.after]])).logits[0].log_softmax(-1)

    def pieces(self, words):
        """Each piece with its word's index."""
        spaced = [" " * (self.causal and i > 0) + word for i, word in enumerate(words)]
        return [
            (piece, i)
            for i, word in enumerate(spaced)
            for piece in self.tokenizer(word, add_special_tokens=False).input_ids
        ]

    def words_at(self, item, position):
        count = len(item["words"])
        if position == "labelled":
            return [i for i in range(count) if item["number"][i]]
        return {"all": list(range(count)), "last": [count - 1], "scored": []}.get(position) or item.get(position, [])

    def edits(self, item, pieces):
        """The edited pieces, and a function from a piece to the label that its edit is given."""
        bare = [self.tokenizer.decode([piece]) == " " for piece, _ in pieces]
        labels = [None if bare[i] else item["number"][word] for i, (_, word) in enumerate(pieces)]
        if self.settings.get("label_of") == "predicted":
            labels = [*labels[1:], None]
        chosen = self.words_at(item, self.edit_at)
        edited = [
            i for i, (_, word) in enumerate(pieces) if (labels[i] if self.edit_at == "labelled" else word in chosen)
        ]
        (sole,) = {label for label in item["number"] if label}
        edited = [i for i in edited if not bare[i] or self.edit_at in ("labelled", "all")]
        narrow = (
            self.edit_at not in ("labelled", "all")
            or self.score_at != "labelled"
            or {"foil", "prompts"} & set(self.settings)
        )
        return edited, lambda i: (labels[i] if i >= 0 else None) or (sole if narrow else None), labels

    def at(self, item, pieces, place, scored, length, tiled_by=None, mask=False):
        """The log-probabilities at a piece's place, or at the begin token's for -1, in the window that reads it."""
        reads = place if tiled_by is None else tiled_by
        start, _, _, end = next(each for each in spans(length, self.room, self.causal) if each[1] <= reads < each[2])
        edited, label, _ = self.edits(item, pieces)
        if self.edit_at == "scored":
            edited = [place] if mask else scored
        if self.edit_at == "labelled" and mask:  # only the kind of vector that was fitted on
            edited = [i for i in edited if (i == place) == bool(self.settings.get("masked"))]
        ids = [self.tokenizer.mask_token_id if mask and i == place else pieces[i][0] for i in range(start, end)]
        inside = {i - start + 1: label(i) for i in edited if start <= i < end or (i, start) == (-1, 0)}
        return self.logits(ids, inside)[place - start + 1]

    def words(self, item, chosen, mask):
        """The log-probability of the chosen words' pieces."""
        pieces = self.pieces(item["words"])
        scored = [i for i, (_, word) in enumerate(pieces) if word in chosen]
        if not self.causal:
            return sum(self.at(item, pieces, i, scored, len(pieces), mask=mask)[pieces[i][0]] for i in scored)
        places = [i - 1 for i in scored]
        return sum(self.at(item, pieces, i - 1, places, scored[-1] + 1, tiled_by=i)[pieces[i][0]] for i in scored)

    def language(self, item):
        if not self.causal or self.score_at != "labelled":
            mask = self.settings.get("masked") or self.score_at != "labelled"
            return self.words(item, self.words_at(item, self.score_at), mask)
        pieces = self.pieces(item["words"])
        scored = [i for i, label in enumerate(self.edits(item, pieces)[2][:-1]) if label]
        return sum(self.at(item, pieces, i, scored, len(pieces))[pieces[i + 1][0]] for i in scored)

    def continuation(self, item):
        pieces = self.pieces(item["words"])[1 - self.room :]  # with room for a reply of one token
        last, unedited = len(pieces) - 1, Plain(self.model, self.tokenizer, self.settings, self.site, lambda x, _: x)
        before, after = (each.at(item, pieces, last, [last], len(pieces)) for each in (unedited, self))
        return after[before.argmax()]

    def margin(self, item):
        whole, chosen = self.score_at == "all", self.words_at(item, self.score_at)
        foil, start = item[self.settings["foil"]].split(), chosen[0]
        # No foil comes before the subject, and a whole text's has as many words as the text.
        labels = item["number"][:start] + [item["number"][start]] * len(foil) + item["number"][start + 1 :]
        rival = {**item, "words": item["words"][:start] + foil + item["words"][chosen[-1] + 1 :], "number": labels}
        if start == item["subject"][-1]:
            rival["subject"] = [*item["subject"][:-1], *range(start, start + len(foil))]
        rival["number"] = item["number"] if whole else labels
        return self.words(item, chosen, True) - self.words(rival, range(start, start + len(foil)), True)

    def word_class(self, item):
        pieces, chosen = self.pieces(item["words"]), self.words_at(item, self.score_at)
        firsts = [[word for _, word in pieces].index(each) for each in chosen]
        return sum(self.at(item, pieces, i, firsts, len(pieces))[item["tags"][pieces[i][1]]] for i in firsts)

    def text_class(self, item):
        pieces = self.pieces(item["words"])[: self.room]
        edited, label, _ = self.edits(item, pieces)
        edited = [-1] if self.edit_at == "scored" else edited
        return self.logits([piece for piece, _ in pieces], {i + 1: label(i) for i in edited})[item["gold"]]
