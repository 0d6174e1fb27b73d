"""An explorer in a browser, as its reader uses it."""


class ExplorerPage:
    def __init__(self, page):
        self.page = page
        self.root = page.locator(".ortwgpu-explorer")
        self.status = self.root.get_by_role("status")
        self.graph = self.root.get_by_role("group", name="Graph")
        self.details = self.root.get_by_role("complementary", name="Details")

    def find(self, words):
        self.root.get_by_role("combobox", name="Search").fill(words)
        self.page.keyboard.press("Enter")

    def setting(self, label):
        """A control of the menu, which is opened for it."""
        if not (control := self.root.get_by_label(label, exact=True)).is_visible():
            self.root.locator(".menu > summary").click()
        return control

    def press(self, label):
        self.root.get_by_role("button", name=label, exact=True).click()
