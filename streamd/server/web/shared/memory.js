// What a page remembers. A browser may forbid storage or run out of it, and the page works on without it.

function memory(storage) {
  return {
    get(name) {
      try {
        return storage().getItem(`streamd.${name}`);
      } catch {
        return null;
      }
    },
    // Returns whether the value was stored.
    set(name, value) {
      try {
        storage().setItem(`streamd.${name}`, value);
        return true;
      } catch {
        return false;
      }
    },
  };
}

export const preferences = memory(() => localStorage);

// This survives a reload, and goes when the tab is closed. Tokens and transcripts are kept nowhere else.
export const tabMemory = memory(() => sessionStorage);
