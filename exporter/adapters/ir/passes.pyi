from adapters.ir.passes import lowering as lowering, rows as rows, sizing as sizing
