"""From a posterior to an answer: predictions, a summary, means, contrasts, slopes, R² and plans.

Start with `answers`. A question's `arguments` become a `grid` of the predictors' values, and
`weightings` of that grid's averages become `combinations` of the weights, whose posterior gives the
table. `flags` says which answers the data do not support, and `transforms` undoes a transformed
response. `tabulated` has the summary, and `joint` judges whole terms.

A public function here takes a `Fit` first, and is that class's method of the same name. The package
may import `analytic` and what lies below it.
"""
