export default {
  extends: "stylelint-config-standard",
  rules: {
    // Short rules stand on one line, next to their kin.
    "declaration-block-single-line-max-declarations": null,
    // It cannot tell that two selectors never meet the same element.
    "no-descending-specificity": null,
  },
};
