/** The API's token. It is kept in localStorage, which, unlike a cookie, no other port can read. */
import { useSyncExternalStore } from "react";

const KEY = "kthulu.token";
const listeners = new Set<() => void>();
let current = "";

const announce = () => listeners.forEach((listener) => listener());

export const token = () => current;

export function keepToken(value: string) {
  current = value;
  try {
    if (value) localStorage.setItem(KEY, value);
    else localStorage.removeItem(KEY);
  } catch {
    // The browser refuses storage: the token lasts until the page is left.
  }
  announce();
}

export function loadToken() {
  try {
    current = localStorage.getItem(KEY) ?? "";
    announce();
  } catch {
    // As above.
  }
}

function subscribe(listener: () => void) {
  listeners.add(listener);
  return () => listeners.delete(listener);
}

export const useToken = () => useSyncExternalStore(subscribe, token);
