from adapters.ir.formulas import arithmetic as arithmetic, layers as layers, views as views
