# A method of TabArena's registry, or an AutoGluon model class: give model.method=NAME.
name: tabarena
