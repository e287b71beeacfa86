// Run from the top of the repository, so that it also covers public/.
import js from "@eslint/js";
import typescript from "typescript-eslint";

export default [
  { ignores: ["e2e/test-results"] },
  js.configs.recommended,
  ...typescript.configs.recommended.map((config) => ({ ...config, files: ["e2e/**/*.ts"] })),
  {
    files: ["e2e/**/*.ts"],
    languageOptions: { parserOptions: { projectService: true, tsconfigRootDir: import.meta.dirname } },
    rules: {
      // A forgotten `await` makes a check pass without having looked.
      "@typescript-eslint/no-floating-promises": "error",
      // Playwright wants `{}` from a fixture that needs no others.
      "no-empty-pattern": ["error", { allowObjectPatternsAsParameters: true }],
    },
  },
  { files: ["public/*.js"], languageOptions: { globals: { document: "readonly" } } },
];
