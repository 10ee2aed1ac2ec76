import { useEffect, useState } from "react";

/** Is true while an answer would be the one to the previous question, doubled. */
export function useTooEarly(seconds = 0): boolean {
  const [early, setEarly] = useState(seconds > 0);
  useEffect(() => {
    const timer = setTimeout(() => setEarly(false), seconds * 1000);
    return () => clearTimeout(timer);
  }, [seconds]);
  return early;
}

/** Holds text that has not been sent yet. It lasts as long as the tab does, through reloads. */
export function useUnsent(name: string) {
  const key = `kthulu.unsent.${name}`;
  const [text, setText] = useState(() => {
    try {
      return sessionStorage.getItem(key) ?? "";
    } catch {
      return "";
    }
  });
  const keep = (next: string) => {
    setText(next);
    try {
      if (next) sessionStorage.setItem(key, next);
      else sessionStorage.removeItem(key);
    } catch {
      // The browser refuses storage: the text lasts until the page is left.
    }
  };
  return [text, keep] as const;
}
