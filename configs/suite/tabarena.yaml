# TabArena's 51 OpenML tasks and 816 splits.
name: tabarena
label: official
