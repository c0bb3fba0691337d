"""The question that the flags and the data put to a task."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from lightning_amnesic.data.positions import ALL, LABELLED
from lightning_amnesic.models.judges import Judge
from lightning_amnesic.models.tokenising.pieces import Spacing


@dataclass(frozen=True)
class Request:
    """A field that is not described here is the `--data` flag of its name.

    Attributes:
        gold: The data has a classifier's gold answers.
        foil: It has a wrong alternative for each sentence.
        options: The most answers that follow any of its prompts, if answers do.
        labels_texts: The property has one label for each text.
        labels_ends: Most of its labels are on last words, as in prompts.
        labels_items: Each evaluation item has one label, which was put on its edited words.
        mapped: The study has several values of `edit_at`.
        continues: What is scored lies past the end of the text.
        at_head: The edits are at the output head.
        keeps_length: A patch cannot change a text's length, as it cannot at a part of a block.
        awaits_reply: The texts are chats that end where the model's reply begins.
        paired: The training texts come in pairs that differ in the property alone.
        counterfactuals: The evaluation texts have counterfactuals.
        new_tokens: The most in a reply, if the task scores replies.
        wants_replies: The user gave a flag for replies, so the texts are prompts.
        judge: What scores those.
        stack: In an encoder-decoder, the one that is edited.
        one_label: Most texts that have any label have only one value.
        references: What each text is, `query` or `document`, if it is matched with another. Or `answer`, if it has one
            within it.
        ranks: The rows grade each document's relevance to a query.
    """

    property: str = "label"
    masked: bool = False
    label_of: Literal["current", "predicted"] = "current"
    edit_at: str = LABELLED
    score_at: str = LABELLED
    gold: bool = False
    foil: bool = False
    labels_texts: bool = False
    labels_ends: bool = False
    labels_items: bool = False
    mapped: bool = False
    continues: bool = False
    at_head: bool = False
    keeps_length: bool = False
    spacing: Spacing = "auto"
    chat_template: bool = False
    awaits_reply: bool = False
    template_args: Mapping[str, Any] | None = None
    paired: bool = False
    counterfactuals: bool = False
    options: int = 0
    new_tokens: int = 1
    wants_replies: bool = False
    judge: Judge | None = None
    stack: str = ""
    one_label: bool = True
    references: str = ""
    ranks: bool = False

    def scores_elsewhere(self) -> bool:
        return self.score_at != LABELLED or self.foil or self.continues

    def is_narrow(self) -> bool:
        """Whether it asks of other places than the labelled words and their context."""
        return self.scores_elsewhere() or self.edit_at not in (LABELLED, ALL)

    def scores_apart(self) -> bool:
        """Whether scoring has windows of its own. Otherwise it shares those, and the vectors, that are fitted on."""
        matched = self.ranks or bool(self.references)
        return self.is_narrow() or self.mapped or self.paired or self.counterfactuals or matched

    def fits_where_edited(self) -> bool:
        """Whether directions are best fitted in the scoring windows, at the edited positions, with the item's label."""
        return self.is_narrow() and (self.edit_at not in (LABELLED, ALL) or self.mapped or self.paired)
